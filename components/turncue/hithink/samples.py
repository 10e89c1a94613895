"""Labelled rows into the paper's samples: whole, cut at a chunk boundary, or noise, each with a playback state."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.random import Generator

from turncue.audio.effects import with_silence_until
from turncue.core.clock import SAMPLE_RATE, STEP_S, Span, to_samples
from turncue.corpus.schema import Label, Row, flac_audio, intervals
from turncue.corpus.splits import lot_of
from turncue.hithink.config import CHUNK_STEPS, SampleConfig
from turncue.hithink.intent import text_of

CHUNK_S = CHUNK_STEPS * STEP_S
LEAD_S = 0.24  # of audio before the first word, as at detection
LABELS = (Label.NOISE, Label.INCOMPLETE, Label.COMPLETE, Label.RESPONSE, Label.BACKCHANNEL, Label.INTERRUPTION)
FILTER_COLUMNS = ["id", "source", "text", "label", "playback"]
_MAX_TRAILING_CHUNKS = 3


def samples_of(row: Row, config: SampleConfig, rng: Generator) -> Iterator[Row]:
    if row.label is Label.NOISE:
        yield from _noise_clips(row, config, rng)
    if not row.spans or not row.text or row.label is Label.NOT_ADDRESSED:
        return
    first = max(0.0, row.spans[0][0] - LEAD_S)

    def boundary_after(time: float) -> float:
        return first + math.ceil((time - first) / CHUNK_S) * CHUNK_S

    def either() -> bool:
        return bool(rng.integers(2))

    last = boundary_after(row.spans[-1][1]) + rng.integers(_MAX_TRAILING_CHUNKS) * CHUNK_S
    if row.label is Label.BACKCHANNEL:
        yield _sample(row, (first, last), Label.BACKCHANNEL, row.text, speaking=True, how="whole")
        yield _sample(row, (first, last), Label.COMPLETE, row.text, speaking=False, how="whole, while listening")
    elif row.label is not Label.HOLDS:
        label, speaking = Label(str(row.label)), either() or row.label is Label.INTERRUPTION
        if speaking and row.intent_time is not None and label is Label.INCOMPLETE:
            label = Label.INTERRUPTION
        yield _sample(row, (first, last), label, row.text, speaking=speaking, how="whole")
    if not (words := row.words):
        return

    def cut_at(cut: float, speaking: bool, how: str) -> Row:
        shows_intent = speaking and row.intent_time is not None and row.intent_time <= cut + 1e-6
        text = text_of([word for word in words if word.end <= cut + 1e-6])
        label = Label.INTERRUPTION if shows_intent else Label.INCOMPLETE
        return _sample(row, (first, cut), label, text, speaking=speaking, how=how)

    # Never in the trailing silence, where the utterance is no longer incomplete.
    cuts = np.arange(boundary_after(words[0].start + STEP_S), min(words[-1].end, row.spans[-1][1]) - STEP_S, CHUNK_S)
    if row.intent_time is not None and len(cuts) and (cut := boundary_after(row.intent_time)) <= cuts[-1] + 1e-6:
        yield cut_at(cut, True, "its shortest prefix with intent")
    for number, cut in enumerate(rng.permutation(cuts)[: config.truncations], start=1):
        yield cut_at(float(cut), either(), f"truncation {number}")


def _noise_clips(row: Row, config: SampleConfig, rng: Generator) -> Iterator[Row]:
    first = 0.0
    while (last := min(row.duration, first + rng.uniform(*config.noise_clip_s))) - first >= min(config.noise_clip_s):
        yield _sample(
            row, (first, last), Label.NOISE, "", speaking=bool(rng.integers(2)), how=f"clip from {first:.2f} s"
        )
        first = last


def _sample(row: Row, span: Span, label: Label, text: str, *, speaking: bool, how: str) -> Row:
    first, last = span
    samples = with_silence_until(np.random.default_rng(0), row.samples(), last)[to_samples(first) : to_samples(last)]
    duration = len(samples) / SAMPLE_RATE
    speech = intervals((start - first, min(end, last) - first) for start, end in row.spans if start < last)
    playback = intervals([(0, duration)] if speaking else [])
    timed = {"speech": speech, "playback": playback, "words": None, "teacher": None, "intent_time": None}
    described = {"id": f"{row.id}, {how}", "recording": row.recording or row.id, "text": text, "label": label}
    made = {"label_how": f"{row.label_how or row.label_by}; {how}", "audio": flac_audio(samples), "duration": duration}
    return row.model_copy(update=timed | described | made)


def dropped_samples(described: Iterable[Mapping[str, Any]], max_alike: int) -> dict[int, str]:
    """By place, why a sample goes. Transcripts are compared within one playback state, and empty ones not at all."""
    alike = defaultdict(list)
    for place, row in enumerate(described):
        if words := " ".join(re.findall(r"\w+", (row["text"] or "").casefold())):
            lot = lot_of(f"{row['source']}/{row['id']}")
            alike[words, bool(row["playback"])].append((lot, place, Label(row["label"])))
    dropped: dict[int, str] = {}
    for members in alike.values():
        # Otherwise one cut through "yeah, but ..." would take every "yeah" with it.
        labels = {label for *_, label in members}
        rivals = {label for label in labels if label.is_finished_turn} or labels
        winners = rivals if len(rivals) == 1 else set()
        dropped |= {place: "conflict" for _, place, label in members if label not in winners}
        kept = sorted(member for member in members if member[2] in winners)
        dropped |= {place: "cap" for _, place, _ in kept[max_alike:]}
    return dropped
