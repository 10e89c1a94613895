"""The detector's decisions as Pipecat's frames, metrics and spans."""

import time
from dataclasses import dataclass
from typing import Self

from pipecat.frames.frames import SystemFrame
from pipecat.metrics.metrics import TurnMetricsData
from pipecat.utils.tracing.tracing_context import TracingContext

from turncue.streaming.events import Event


@dataclass
class TurncueFrame(SystemFrame):
    """A `turn_end`, a `backchannel` or a `turn_rejected`, with its words."""

    event: Event
    text: str


class TurncueMetricsData(TurnMetricsData):
    """`e2e_processing_time_ms` is the wait from the end of speech to the decision."""

    type: str
    reason: str | None = None

    @classmethod
    def of(cls, event: Event) -> Self:
        return cls(
            processor="turncue",
            is_complete=event.type == "turn_end",
            probability=event.probability,
            e2e_processing_time_ms=1000 * (event.time - event.end),
            type=event.type,
            reason=event.reason,
        )


def trace(event: Event, ago_s: float, context: TracingContext) -> None:
    """A span from the start of the sound, `ago_s` ago, to the decision."""
    from opentelemetry.trace import get_tracer  # installed only where tracing is

    began_ns = time.time_ns() - round(1e9 * ago_s)
    attributes = {f"turncue.{name}": value for name, value in event.to_dict().items() if name != "transcript"}
    parent = context.get_turn_context() or context.get_conversation_context()
    span = get_tracer("turncue").start_span("turncue", parent, attributes=attributes, start_time=began_ns)
    span.end(began_ns + round(1e9 * (event.time - event.start)))
