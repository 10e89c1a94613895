"""Fills in what a row does not say: where its speech and words are, and what kind of turn it is."""

from collections.abc import Callable
from functools import cache
from typing import Literal

import numpy as np
from pydantic import Field

from turncue.audio.effects import with_silence_until
from turncue.audio.spans import merge
from turncue.clock import Samples, Span, to_samples
from turncue.config import Config
from turncue.corpus.ingest import BadRow
from turncue.corpus.schema import MIN_PAUSE_S, Label, Row, intervals
from turncue.corpus.vad import speech_spans

BY_DEFAULT = "whether it has speech"
# A teacher that hears only a word or two knows less than the label does.
_MIN_TEACHER_CONTEXT_S = 0.8


class LabelConfig(Config):
    teacher: Literal["smart-turn"] | None = None
    aligner: str | None = Field(None, description="A Whisper model that times the words of rows with only text.")


def label(row: Row, config: LabelConfig) -> Row | BadRow:
    """A row with no label is one complete turn if it has speech, and noise if it has none."""
    if row.label is not None and not row.label.is_speech:
        return row.model_copy(update={"speech": []})
    samples = row.samples()
    if row.speech is not None:
        spans = row.spans
    elif row.words:
        spans = merge(((word.start, word.end) for word in row.words), MIN_PAUSE_S)
    else:
        spans = speech_spans(samples)
    spans = [(start, min(end, row.duration)) for start, end in spans if start < min(end, row.duration)]
    if not spans and (row.label or row.text):
        said = f"is labelled {row.label}" if row.label else "has a transcript"
        return BadRow(f"{row.source} id {row.id}", f"{said}, but no speech was found in it")
    update: dict[str, object] = {"speech": intervals(spans)}
    if row.label is None:
        update |= {"label": Label.COMPLETE if spans else Label.NOISE, "label_by": "rule", "label_how": BY_DEFAULT}
    if config.aligner and row.text and row.speech is None and not row.words:
        from turncue.corpus.word_times import aligner

        update["words"] = aligner(config.aligner)(samples, spans, row.text, row.language)
    if config.teacher and spans:
        update["teacher"] = _teacher_scores(samples, spans)
    return row.model_copy(update=update)


@cache
def _teacher() -> Callable[[Samples], float]:
    from turncue.smart_turn import SmartTurn

    return SmartTurn()


def _teacher_scores(samples: Samples, spans: list[Span]) -> list[float | None]:
    from turncue.smart_turn import LEAD_S, SCORE_POINT_S

    onset = spans[0][0]
    samples = with_silence_until(np.random.default_rng(0), samples, spans[-1][1] + SCORE_POINT_S)
    resumes = [start for start, _ in spans[1:]] + [np.inf]
    return [
        round(_teacher()(samples[to_samples(max(0, onset - LEAD_S)) : to_samples(end + SCORE_POINT_S)]), 3)
        if resume - end >= SCORE_POINT_S and end - onset >= _MIN_TEACHER_CONTEXT_S
        else None
        for (_, end), resume in zip(spans, resumes, strict=True)
    ]
