"""Cleans and labels the corpora of real callers: python benchmarks/caller_corpora.py DATA OUT [NAME...]

DATA holds the tables under `speech/`. Every split is treated alike, and by words alone: no turn detector has a say, and
neither has Whisper's punctuation, so the result can score any of them.
"""

import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from rapidfuzz import fuzz

from turncue.core.clock import SAMPLE_RATE, Samples, Span, to_samples
from turncue.core.device import choose_here
from turncue.corpus.labelling.rows import LabelConfig, label
from turncue.corpus.schema import Label, Row, flac_audio, intervals, write_rows
from turncue.pretrained.whisper_teacher import WhisperTeacher

Record = dict[str, Any]

_ACKNOWLEDGEMENT = re.compile(
    r"((oh|ah|yes|yeah|yep|yup|ok|okay|right|alright|all right|sure|uh huh|mm hmm|got it) ?)+"
)
_KEYWORD = re.compile(r"\s*\b(onword|operator|thinkengine|voyager|wildfire)\W*$", re.IGNORECASE)
# After one of these the keyword belongs to the sentence.
_LEADS_ON = re.compile(
    r"\b(a|an|the|my|your|our|his|her|their|to|of|for|with|at|in|on|from|about|by|as|and|or|but|is|was|are|be|am|called|"
    r"named|call|say|says|saying|use|using|used|word|like|uh|um|ah|er|move|moving|go|going|need|get|hello|hi)\W*$",
    re.IGNORECASE,
)
_KEYWORD_S, _MIN_HOLD_S, _BRIEF_S = (0.4, 1.1), 0.2, 0.9
_MARGIN_S, _SAME_WORDS, _BATCH = 0.15, 85, 32


@cache
def _whisper() -> WhisperTeacher:
    config = LabelConfig()
    return WhisperTeacher(config.whisper, choose_here(), config.padding_stride)


def _plain(text: str) -> str:
    return " ".join(re.findall(r"[a-z0-9']+", text.lower()))


def _heard(clips: Sequence[Samples]) -> list[str]:
    order, texts = np.argsort([len(clip) for clip in clips]), [""] * len(clips)
    for first in range(0, len(order), _BATCH):
        batch = order[first : first + _BATCH]
        for index, text in zip(batch, _whisper().words([clips[index] for index in batch]), strict=True):
            texts[index] = _plain(text)
    return texts


def _around(samples: Samples, start: float, end: float) -> Samples:
    return samples[to_samples(max(0, start - _MARGIN_S)) : to_samples(end + _MARGIN_S)]


def _keeping(row: Row, first: int, last: int, how: str) -> Row:
    """Only these spans, and the silence up to just before the sounds on either side."""
    spans = row.spans
    if (first, last) == (0, len(spans) - 1):
        return row
    start = (spans[first - 1][1] + spans[first][0]) / 2 if first else 0
    end = max(spans[last][1], spans[last + 1][0] - _MARGIN_S / 2) if last + 1 < len(spans) else row.duration
    samples = row.samples()[to_samples(start) : to_samples(end)]
    kept: list[Span] = [(a - start, b - start) for a, b in spans[first : last + 1]]
    update = {"audio": flac_audio(samples), "duration": len(samples) / SAMPLE_RATE, "speech": intervals(kept)}
    return row.model_copy(update=update | {"label_how": how})


def _with_acknowledgements(rows: list[Row]) -> list[Row]:
    """A bare "yes" or "okay" is a whole answer while the agent listens, and a backchannel while it talks."""
    unknown = [row for row in rows if not row.text and row.spans[-1][1] - row.spans[0][0] < _BRIEF_S]
    texts = _heard([_around(row.samples(), row.spans[0][0], row.spans[-1][1]) for row in unknown])
    heard = dict(zip((row.id for row in unknown), texts, strict=True))
    as_backchannel = {"label": Label.BACKCHANNEL, "label_by": "model", "label_how": "its words are an acknowledgement"}
    return [
        row.model_copy(update=as_backchannel) if _ACKNOWLEDGEMENT.fullmatch(row.text or heard.get(row.id, "")) else row
        for row in rows
    ]


def _getgoing(pairs: list[tuple[Row, Record]]) -> list[Row]:
    """A rule cut these turns at long silences, so some hold a stray sound, or talk that the agent's log lacks."""
    pieces = [_around(row.samples(), *span) for row, _ in pairs if len(row.spans) > 1 for span in row.spans]
    texts, rows = iter(_heard(pieces)), []
    for row, record in pairs:
        if len(row.spans) == 1:
            rows.append(row)
            continue
        said = [next(texts) for _ in row.spans]
        if not (worded := [index for index, text in enumerate(said) if text]):
            continue
        first, last, logged = worded[0], worded[-1], _plain(record["logged_text"] or "")
        matches = {end: fuzz.ratio(" ".join(said[first : end + 1]), logged) for end in worded}
        if matches[best := max(worded, key=matches.__getitem__)] >= _SAME_WORDS:
            last = best
        rows.append(_keeping(row, first, last, "the stretch with words, up to the end of the logged line"))
    return _with_acknowledgements(rows)


def _phone_sentences(pairs: list[tuple[Row, Record]]) -> list[Row]:
    """Many callers finished a sentence, paused, and added the keyword. It would become the sign of an end."""
    return [_without_added_keyword(row) for row, _ in pairs]


def _without_added_keyword(row: Row) -> Row:
    spans, sentence = row.spans, _KEYWORD.sub("", row.text or "")
    if len(spans) < 2 or sentence in ("", row.text) or _LEADS_ON.search(sentence):
        return row
    (_, paused), (start, end) = spans[-2:]
    if start - paused < _MIN_HOLD_S or not _KEYWORD_S[0] <= end - start <= _KEYWORD_S[1]:
        return row
    return _keeping(row, 0, len(spans) - 2, "without its added keyword").model_copy(update={"text": sentence})


def _brief(pairs: list[tuple[Row, Record]]) -> list[Row]:
    return _with_acknowledgements([row for row, _ in pairs])


_CLEANERS: dict[str, Callable[[list[tuple[Row, Record]]], list[Row]]] = {
    "getgoing": _getgoing,
    "phone_sentences": _phone_sentences,
    "dictation": lambda pairs: [row for row, _ in pairs],
    "commands": _brief,
    "acted_replies": _brief,
}


def _turns(table: Path) -> Iterator[tuple[Row, Record]]:
    """Each as one finished turn. Those in which no speech is found are left out."""
    for record in pq.read_table(table).to_pylist():
        known = {name: record.get(name) for name in ("id", "audio", "duration", "text", "speaker", "language", "split")}
        given = Row(**known, source=table.stem, label=Label.COMPLETE, label_by="rule", label_how="a whole clip")
        if isinstance(row := label(given, LabelConfig()), Row):
            yield row, record


def main(data: Path, out: Path, names: Sequence[str]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for name in names or _CLEANERS:
        rows = _CLEANERS[name](pairs := list(_turns(data / "speech" / f"{name}.parquet")))
        write_rows(rows, out / f"{name}.parquet")
        print(f"{name}: {len(rows)} of {len(pairs)} rows", dict(Counter(row.label_how for row in rows)), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
