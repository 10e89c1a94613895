from collections.abc import Callable, Iterable
from functools import cache

from rapidfuzz.distance import Levenshtein

from turncue.core.clauses import CJK


@cache
def _normaliser() -> Callable[[str], str]:
    """Lower case, with contractions expanded, numbers in digits, and no punctuation or fillers."""
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    return EnglishTextNormalizer({})


def word_error_rate(references: Iterable[str], recognised: Iterable[str]) -> float:
    """Scripts without spaces count by character."""
    errors = count = 0
    for pair in zip(references, recognised, strict=True):
        wanted, found = (CJK.sub(r" \g<0> ", _normaliser()(text)).split() for text in pair)
        errors, count = errors + Levenshtein.distance(wanted, found), count + len(wanted)
    return errors / max(1, count)
