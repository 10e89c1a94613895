from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from turncue import Detector, Event, Frame
from turncue.clock import STEP_S

_STEP_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32)


class Metrics:
    def __init__(self, detector: Detector, model: str) -> None:
        self._registry = registry = CollectorRegistry()
        self._model = model
        streams = Gauge("turncue_open_streams", "Streams open now.", ["model"], registry=registry)
        streams.labels(model).set_function(lambda: detector.open_streams)
        self._events = Counter("turncue_events", "Events sent.", ["model", "type", "reason"], registry=registry)
        self._audio = Counter("turncue_audio_seconds", "Audio heard.", ["model"], registry=registry).labels(model)
        self.client_errors = Counter(
            "turncue_client_errors", "Mistakes by clients.", ["model"], registry=registry
        ).labels(model)
        self._step = Histogram(
            "turncue_step_seconds", "Time of one batched step.", ["model"], registry=registry, buckets=_STEP_BUCKETS_S
        ).labels(model)

    def observe_step(self, streams: int, seconds: float) -> None:
        self._audio.inc(streams * STEP_S)
        self._step.observe(seconds)

    def observe_output(self, output: Event | Frame) -> None:
        if isinstance(output, Event):
            self._events.labels(self._model, output.type, output.reason or "").inc()

    def render(self) -> bytes:
        return generate_latest(self._registry)
