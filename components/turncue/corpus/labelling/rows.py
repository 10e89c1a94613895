"""Fills in what a row does not say: where its speech and words are, and what kind of turn it is."""

from itertools import pairwise
from typing import Any, Literal

from pydantic import Field, field_validator

from turncue.audio.spans import merge
from turncue.core.clock import Samples, Span
from turncue.core.config import Config
from turncue.corpus.labelling.calls import MAX_HOLD_S
from turncue.corpus.labelling.vad import speech_spans
from turncue.corpus.labelling.voices import widest_contrast
from turncue.corpus.notices import BadRow
from turncue.corpus.schema import MIN_PAUSE_S, Label, Row, intervals

BY_DEFAULT = "whether it has speech"
_MAX_TURN_S, _MAX_TRANSCRIBED_TURN_S, _LONG_TURN_S = 20, 40, 10
# Voice distances. One speaker passes the first in under 1 clip in 100. A long clip with no text is more likely a call.
_TWO_VOICES, _TWO_VOICES_IF_LONG = 10, 7

TeacherName = Literal["smart-turn", "whisper"]


class LabelConfig(Config):
    teacher: tuple[TeacherName, ...] = Field((), description="The model that scores each pause, or a list of them.")
    whisper: str = Field("openai/whisper-base", description="The teacher `whisper`, by name or folder.")
    padding_stride: int = Field(16, ge=1, le=64, description="Whisper keeps one in this many frames of its padding.")
    aligner: str | None = Field(None, description="A Whisper model that times the words of rows with only text.")

    @field_validator("teacher", mode="before")
    @classmethod
    def _one_or_several(cls, given: Any) -> Any:
        return () if given is None else (given,) if isinstance(given, str) else given

    @field_validator("teacher")
    @classmethod
    def _in_any_order(cls, names: tuple[TeacherName, ...]) -> tuple[TeacherName, ...]:
        return tuple(sorted(set(names)))


def label(row: Row, config: LabelConfig) -> Row | BadRow:
    """A row with no label is one complete turn if it has speech, and noise if it has none. Teachers come afterwards."""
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
