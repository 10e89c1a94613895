"""What happens when in a training scene."""

from dataclasses import replace

from pydantic.dataclasses import dataclass

from turncue.core.clock import Span
from turncue.corpus.schema import Label, Row


@dataclass
class Turn:
    """One row of the corpus, placed in a scene. For noise, `spans` holds the extent of the sound."""

    label: Label
    spans: list[Span]
    teacher: list[float | None]  # one per span
    playback: bool
    distant: bool = False
    intent_time: float | None = None
    text: str | None = None
    language: str | None = None
    cut_short: tuple[int, ...] = ()  # the spans whose pause was cut into fluent speech
    source: str = ""
    is_excerpt: bool = False

    @classmethod
    def of(cls, row: Row, label: Label, playback: bool) -> "Turn":
        described = row.model_dump(include={"intent_time", "text", "language", "source"})
        return cls(label, row.spans, row.teacher or [None] * len(row.spans), playback, **described)

    @property
    def start(self) -> float:
        return self.spans[0][0]

    @property
    def end(self) -> float:
        return self.spans[-1][1]

    def later(self, seconds: float) -> "Turn":
        spans = [(start + seconds, end + seconds) for start, end in self.spans]
        return replace(self, spans=spans, intent_time=self.intent_time and self.intent_time + seconds)

    def cut_at(self, seconds: float) -> "Turn":
        spans = [(start, min(end, seconds)) for start, end in self.spans if start < seconds]
        return replace(self, spans=spans, teacher=[None] * len(spans), text=None, is_excerpt=True)
