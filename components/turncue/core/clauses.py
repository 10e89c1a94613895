"""Text into the clauses that are spoken one at a time."""

import re
import warnings
from functools import cache
from typing import Any

CJK = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_CLAUSE_END = re.compile(r"(?<=[,;:])\s+|(?<=[\uff0c\uff1b\uff1a\u3001\u3002\uff01\uff1f])")
_MAY_END_A_SENTENCE = re.compile(r"[.?!]\S*\s+\S")
_WORD = re.compile(r"[^\W_]")


@cache
def _segmenter() -> Any:
    with warnings.catch_warnings(action="ignore"):  # about the escapes in its patterns
        import pysbd

    return pysbd.Segmenter(language="en", clean=False)


def has_words(text: str) -> bool:
    return bool(_WORD.search(text))


def _sentences(line: str) -> list[str]:
    if not _MAY_END_A_SENTENCE.search(line):
        return [line]
    found = _segmenter().segment(line)
    # pysbd drops a sentence that holds one of its own placeholder characters.
    return found if "".join(found).split() == line.split() else [line]


def clauses(text: str) -> list[str]:
    """A line break always ends a clause."""
    pieces = (piece for line in text.split("\n") for part in _sentences(line) for piece in _CLAUSE_END.split(part))
    return [piece.strip() for piece in pieces if has_words(piece)]
