import os
from pathlib import Path

from turncue_flows.core.privacy import stop_usage_reports

stop_usage_reports()
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for variable in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "TURNCUE_WORKDIR", "TURNCUE_TOKEN"):
    os.environ.pop(variable, None)  # tests never touch the developer's own cluster or registry

import numpy as np  # noqa: E402
import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

from turncue import Detector  # noqa: E402
from turncue.corpus.sample import sample_corpus  # noqa: E402
from turncue.corpus.schema import Label, read_rows  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under xdist, the tests that share the Ray cluster stay in one process, and so do those of any other file."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("cluster" if "cluster" in item.fixturenames else item.path.stem))


@pytest.fixture(scope="module", autouse=True)
def no_workdir_left_chosen():
    """`Workdir.choose` sets it for the whole process, so the commands of later files would all share that one."""
    yield
    os.environ.pop("TURNCUE_WORKDIR", None)


@pytest.fixture(scope="session")
def outside_data():
    return Path(os.environ.get("TURNCUE_TEST_DATA", Path(__file__).parents[2] / "shared")).absolute()


@pytest.fixture(scope="session")
def real_data(outside_data):
    if not (folder := outside_data / "data").is_dir():
        pytest.skip(f"no real speech in {folder}; set TURNCUE_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def sample_rows():
    return list(read_rows(min(sample_corpus().glob("*.parquet"))))


@pytest.fixture(scope="session")
def detector():
    return Detector.load()


@pytest.fixture(scope="session")
def sleepless():
    """The bundled model, hearing every step."""
    detector = Detector.load()
    detector.manifest = detector.manifest.model_copy(update={"sleep": None})
    return detector


@pytest.fixture(scope="session")
def two_turns(sample_rows):
    """Two requests at 16 kHz, each followed by three seconds of silence."""
    requests = [row for row in sample_rows if row.label is Label.COMPLETE and len(row.spans) == 1 and row.duration > 2]
    return np.concatenate([np.pad(row.samples(), (4000, 48000)) for row in requests[:2]])


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """A random Whisper and a random Llama on disk, which load as pretrained ones do."""
    from support.tiny import save_tiny_models

    return save_tiny_models(tmp_path_factory.mktemp("pretrained"))


@pytest.fixture(scope="session")
def tiny_qwen_asr(tmp_path_factory):
    from support.tiny import save_tiny_qwen_asr

    return save_tiny_qwen_asr(tmp_path_factory.mktemp("qwen"))
