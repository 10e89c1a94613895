from pathlib import Path


def sample_corpus() -> Path:
    """The small synthetic corpus that ships in the package."""
    return Path(__file__).parent / "sample_corpus"
