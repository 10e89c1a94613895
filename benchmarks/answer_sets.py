"""Real answers of each kind, from a folder with `speech/` and `noise/` tables in the Hugging Face layout."""

import io
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq
import soundfile

from turncue.audio.effects import fade_in_over, room_tone
from turncue.bundle.policy import Expect
from turncue.core.clock import SAMPLE_RATE, Samples, Span, to_samples
from turncue.corpus.labelling.vad import speech_spans
from turncue.corpus.schema import Label, Row, flac_audio, intervals

_LEAD_S, _MARGIN_S, _FADE_S = 1.0, 0.1, 0.02
_GAPS_S = {"digit groups 1.5 s apart": (1.5, 1.5), "digit groups 1 to 1.5 s apart": (1.0, 1.5)}
_GROUPS, _GROUP_DIGITS, _NUMBERS_EACH, _MAX_NUMBERS = 4, range(3, 8), 4, 40
_DIGITS = {"OH", "ZERO", "ONE", "TWO", "THREE", "FOUR", "FIVE", "SIX", "SEVEN", "EIGHT", "NINE"}
_MAX_COUGHS = 100


class AnswerSet(NamedTuple):
    name: str
    expect: Expect
    rows: list[Row]


def answer_sets(data: Path, split: str) -> Iterator[AnswerSet]:
    dictation = _table(data / "speech/dictation.parquet", split)
    for kind in ("digits", "spelling", "address"):
        yield AnswerSet("dictation", kind, _turns([one for one in dictation if one["kind"] == kind]))
    an4 = _table(data / "speech/an4.parquet", "train" if split == "dev" else split)  # nothing trains on it
    for name, gaps_s in _GAPS_S.items():
        yield AnswerSet(name, "digits", list(islice(_digit_groups(an4, gaps_s), _MAX_NUMBERS)))
    commands = _table(data / "speech/commands.parquet", split)
    yield AnswerSet("yes and no", "yes_no", _turns([one for one in commands if one["text"] in ("yes", "no")]))
    sentences = _turns(_table(data / "speech/phone_sentences.parquet", split))
    yield AnswerSet("sentences", "open", sentences)
    yield AnswerSet("sentences", "yes_no", sentences)
    coughs = _table(data / "noise/coughs.parquet", split)[:_MAX_COUGHS]
    yield AnswerSet("coughs", "yes_no", [_row(one["id"], _after_room_tone(_samples(one)), []) for one in coughs])


def _table(path: Path, split: str) -> list[dict[str, Any]]:
    return pq.read_table(path, filters=[("split", "=", split)]).to_pylist()


def _samples(record: dict[str, Any]) -> Samples:
    return soundfile.read(io.BytesIO(record["audio"]["bytes"]), dtype="float32")[0]


def _after_room_tone(samples: Samples) -> Samples:
    return np.concatenate([room_tone(np.random.default_rng(0), samples, to_samples(_LEAD_S)), samples])


def _row(name: str, samples: Samples, spans: list[Span]) -> Row:
    return Row(
        id=name,
        audio=flac_audio(samples),
        duration=len(samples) / SAMPLE_RATE,
        speech=intervals(spans),
        label=Label.COMPLETE if spans else Label.NOISE,
        source="answers",
    )


def _turns(records: list[dict[str, Any]]) -> list[Row]:
    """A clip in which Silero finds no speech has no end to measure from, and is left out."""
    rows = []
    for record in records:
        samples = _after_room_tone(_samples(record))
        if spans := speech_spans(samples):
            rows.append(_row(record["id"], samples, spans))
    return rows


def _digit_groups(an4: list[dict[str, Any]], gaps_s: Span) -> Iterator[Row]:
    """Draws from one speaker's strings of digits. Each was said as a whole answer, and sounds like one."""
    by_speaker = defaultdict(list)
    for record in an4:
        if len(words := record["text"].split()) in _GROUP_DIGITS and _DIGITS.issuperset(words):
            by_speaker[record["speaker"]].append(record)
    rng = np.random.default_rng(0)
    for _ in range(_NUMBERS_EACH):
        for speaker, records in by_speaker.items():
            if len(records) > 1:
                groups = [_samples(records[index]) for index in rng.choice(len(records), _GROUPS)]
                yield _row(speaker, *_set_apart(groups, [_LEAD_S, *rng.uniform(*gaps_s, _GROUPS - 1)]))


def _set_apart(groups: list[Samples], gaps_s: list[float]) -> tuple[Samples, list[Span]]:
    """A gap is from one group's last speech to the next one's first."""
    line = room_tone(np.random.default_rng(0), groups[0], sum(map(len, groups)) + to_samples(sum(gaps_s) + 1))
    spans: list[Span] = []
    for group, gap_s in zip(groups, gaps_s, strict=True):
        spoken = speech_spans(group)
        shift = (spans[-1][1] if spans else 0) + gap_s - spoken[0][0]
        first, last = max(0, spoken[0][0] - _MARGIN_S), spoken[-1][1] + _MARGIN_S
        piece = group[to_samples(first) : to_samples(last)]
        fade_in_over(line[to_samples(first + shift) :], piece, _FADE_S, _FADE_S)
        spans += [(start + shift, end + shift) for start, end in spoken]
    return line, spans
