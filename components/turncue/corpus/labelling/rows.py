"""Fills in what a row does not say: where its speech and words are, and what kind of turn it is."""

from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Literal

import numpy as np
from pydantic import Field

from turncue.audio.effects import with_silence_until
from turncue.audio.spans import merge
from turncue.core.clock import Samples, Span, to_samples
from turncue.core.config import Config
from turncue.corpus.labelling.calls import MAX_HOLD_S
from turncue.corpus.labelling.vad import speech_spans
from turncue.corpus.labelling.voices import widest_contrast
from turncue.corpus.notices import BadRow
from turncue.corpus.schema import MIN_PAUSE_S, Label, Row, intervals

BY_DEFAULT = "whether it has speech"
# A teacher that hears only a word or two knows less than the label does.
_MIN_TEACHER_CONTEXT_S = 0.8
_MAX_TURN_S, _MAX_TRANSCRIBED_TURN_S, _LONG_TURN_S = 20, 40, 10
# Voice distances. One speaker passes the first in under 1 clip in 100. A long clip with no text is more likely a call.
_TWO_VOICES, _TWO_VOICES_IF_LONG = 10, 7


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
    if row.label is None and spans and (doubt := _why_not_one_turn(samples, spans, bool(row.text))):
        return BadRow(
            f"{row.source} id {row.id}",
            f"has no label and {doubt}, so it is not one turn. For a call, record each side on its own channel, or "
            "give its turns as rows with start and end; for a monologue, give it a label",
        )
    update: dict[str, object] = {"speech": intervals(spans)}
    if row.label is None:
        update |= {"label": Label.COMPLETE if spans else Label.NOISE, "label_by": "rule", "label_how": BY_DEFAULT}
    if config.aligner and row.text and row.speech is None and not row.words:
        from turncue.corpus.labelling.word_times import aligner

        update["words"] = aligner(config.aligner)(samples, spans, row.text, row.language)
    if config.teacher and spans:
        update["teacher"] = _teacher_scores(samples, spans)
    return row.model_copy(update=update)


def _why_not_one_turn(samples: Samples, spans: list[Span], has_text: bool) -> str | None:
    """A call on one channel would otherwise have the ends of its turns labelled as holds."""
    if (length_s := spans[-1][1] - spans[0][0]) > (_MAX_TRANSCRIBED_TURN_S if has_text else _MAX_TURN_S):
        return f"{length_s:.0f} s of talk, like a call with both sides mixed into one channel"
    if (pause_s := max((start - end for (_, end), (start, _) in pairwise(spans)), default=0)) > MAX_HOLD_S:
        return f"a pause of {pause_s:.0f} s, like one side of a call"
    limit = _TWO_VOICES_IF_LONG if length_s > _LONG_TURN_S and not has_text else _TWO_VOICES
    if len(spans) > 1 and widest_contrast(samples, spans) > limit:
        return "two voices, like a call with both sides mixed into one channel"
    return None


@cache
def _teacher() -> Callable[[Samples], float]:
    from turncue.pretrained.smart_turn import SmartTurn

    return SmartTurn()


def _teacher_scores(samples: Samples, spans: list[Span]) -> list[float | None]:
    from turncue.pretrained.smart_turn import LEAD_S, SCORE_POINT_S

    onset = spans[0][0]
    samples = with_silence_until(np.random.default_rng(0), samples, spans[-1][1] + SCORE_POINT_S)
    resumes = [start for start, _ in spans[1:]] + [np.inf]
    return [
        round(_teacher()(samples[to_samples(max(0, onset - LEAD_S)) : to_samples(end + SCORE_POINT_S)]), 3)
        if resume - end >= SCORE_POINT_S and end - onset >= _MIN_TEACHER_CONTEXT_S
        else None
        for (_, end), resume in zip(spans, resumes, strict=True)
    ]
