"""Text corpora as material for scripts: written requests, and the timed words of real calls."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from turncue.core.clauses import has_words
from turncue.core.errors import TurncueError
from turncue.corpus.synthesis.scripts import Phrase, Script, finished, unfinished

_MAX_WORDS = 24
_PAUSE_S = 0.2
_MAX_HOLD_S = 2.0
_BACKCHANNELS = frozenset(
    {"yeah", "uh-huh", "um-hum", "right", "oh", "okay", "yes", "hm", "huh", "uh", "um", "wow", "sure"}
)
# A turn that stops on one of these was cut off by the other speaker, not finished.
_UNFINISHED = frozenset({"and", "but", "so", "or", "uh", "um", "the", "a", "to", "of", "because", "i", "know"})


@dataclass
class Texts:
    sentences: list[str] = field(default_factory=list)
    call_turns: list[Script] = field(default_factory=list)


@dataclass
class _Stretch:
    """One side's words between two pauses."""

    side: int
    start: float
    end: float
    words: list[str]


def read_texts(paths: Sequence[Path]) -> Texts:
    """Each file has a sentence per line, or is Parquet with `text`, `sentence`, `messages` or timed `word`s."""
    texts = Texts()
    for path in paths:
        if not path.is_file():
            raise TurncueError(f"{path}: no such file")
        if path.suffix.lower() != ".parquet":
            texts.sentences += path.read_text("utf-8-sig").splitlines()
            continue
        rows = pq.read_table(path).to_pylist()
        if rows and {"conversation", "word", "start", "end"} <= rows[0].keys():
            calls = defaultdict(list)
            for row in rows:
                calls[row["conversation"]].append(row)
            texts.call_turns += [turn for sides in calls.values() for turn in _turns(sides)]
        else:
            texts.sentences += [sentence for row in rows for sentence in _sentences(row, path)]
    # A mark that stands alone could become a phrase with nothing to say.
    worded = ([word for word in text.split() if has_words(word)] for text in texts.sentences)
    texts.sentences = [" ".join(words) for words in worded if 0 < len(words) <= _MAX_WORDS]
    return texts


def _sentences(row: dict[str, Any], path: Path) -> list[str]:
    if "messages" in row:
        # Chats are long, so a few turns of each keep them from drowning the other corpora.
        return [message["content"] for message in row["messages"] if message["role"] == "user"][:4]
    for column in ("text", "sentence"):
        if column in row:
            return [row[column] or ""]
    raise TurncueError(f"{path}: no text, sentence, messages or word column")


def _stretches(side: int, row: dict[str, Any]) -> list[_Stretch]:
    stretches: list[_Stretch] = []
    for marked, start, end in zip(row["word"], row["start"], row["end"], strict=True):
        word = re.sub(r"\[[^\]]*\]-?|_\d|[{}]", "", marked.removeprefix("[laughter-")).strip("-]")
        if not word:
            continue
        if stretches and start - stretches[-1].end < _PAUSE_S:
            stretches[-1].words.append(word)
            stretches[-1].end = end
        else:
            stretches.append(_Stretch(side, start, end, [word]))
    return [one for one in stretches if not _BACKCHANNELS.issuperset(one.words) or one.words[0] in ("uh", "um")]


def _turns(sides: list[dict[str, Any]]) -> Iterator[Script]:
    """The last few stretches before each clean change of speaker, with their real pauses."""
    timeline = sorted((s for side, row in enumerate(sides) for s in _stretches(side, row)), key=lambda s: s.start)
    turn: list[_Stretch] = []
    for stretch, following in pairwise(timeline):
        turn = [*turn[-2:], stretch] if turn and stretch.start - turn[-1].end <= _MAX_HOLD_S else [stretch]
        if following.side == stretch.side:
            continue
        handed_over = following.start >= stretch.end and len(following.words) >= 3
        if handed_over and stretch.words[-1] not in _UNFINISHED:
            holds = [Phrase(unfinished(" ".join(a.words[-8:])), b.start - a.end) for a, b in pairwise(turn)]
            yield Script("call", (*holds, Phrase(finished(" ".join(stretch.words[-12:])))))
        turn = []
