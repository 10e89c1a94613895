"""Prometheus metrics. Each replica keeps its own, and any of them answers for all."""

from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest

from turncue import Event
from turncue_flows.serving.replica.admission import Admission

_STEP_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32)
_WAIT_BUCKETS_S = (0.2, 0.4, 0.6, 0.8, 1.2, 2, 3)
_MISTAKES = {
    "cutoffs": "Turns after whose end the user carried on at once.",
    "false_interrupts": "Brief sounds that stopped the agent.",
    "missed_interrupts": "Longer talk over the agent that stopped it late or not at all.",
}


class Metrics:
    def __init__(self, capacity: int, admission: Admission) -> None:
        self._registry = registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"turncue_{name}", meaning, labels, registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"turncue_{name}", meaning, ["model"], registry=registry, buckets=buckets)

        def gauge(name: str, meaning: str, read: Callable[[], float]) -> None:
            Gauge(f"turncue_{name}", meaning, registry=registry).set_function(read)

        gauge("max_streams", "The most streams that a replica takes.", lambda: capacity)
        gauge("lag_seconds", "How long a tick's audio takes to read and decide, smoothed.", lambda: admission.lag_s)
        gauge("load", "By streams or by lag, whichever is higher. At 1 it refuses streams.", lambda: admission.load)
        self.open_streams = Gauge("turncue_open_streams", "Streams open now.", ["model"], registry=registry)
        self.audio = counter("audio_seconds", "Live audio heard.", "model")
        self.mistakes = {name: counter(name, meaning, "model") for name, meaning in _MISTAKES.items()}
        self.client_errors = counter("client_errors", "Mistakes by clients.", "model")
        self.model_failures = counter("model_failures", "Streams that a model failed on.", "model")
        self.refusals = counter("refusals", "Requests refused.", "reason")
        self.capture_failures = counter("capture_failures", "Calls that could not be stored.")
        self.step = histogram("step_seconds", "Time of one batched step.", _STEP_BUCKETS_S)
        self._events = counter("events", "Events sent on live streams.", "model", "type", "reason")
        self._wait = histogram("wait_seconds", "From the end of speech to turn_end.", _WAIT_BUCKETS_S)
        for reason in ("full", "stopping", "token", "origin", "size", "options"):
            self.refusals.labels(reason)

    def add_model(self, model: str) -> None:
        """A series that begins above zero would hide its first increase."""
        by_model = (self.open_streams, self.audio, self.client_errors, self.model_failures, self.step)
        for metric in (*by_model, *self.mistakes.values()):
            metric.labels(model)

    def count_event(self, model: str, event: Event) -> None:
        self._events.labels(model, event.type, event.reason or "").inc()
        if event.type == "turn_end":
            self._wait.labels(model).observe(event.time - event.end)

    def collect(self) -> list[Metric]:
        return list(self._registry.collect())


def render(by_replica: Mapping[str, Iterable[Metric]]) -> bytes:
    """Each sample is labelled with its replica, so a counter never falls when one leaves."""
    merged: dict[str, Metric] = {}
    for replica, families in by_replica.items():
        for family in families:
            whole = merged.setdefault(family.name, Metric(family.name, family.documentation, family.type))
            for sample in family.samples:
                if not sample.name.endswith("_created"):
                    whole.add_sample(sample.name, sample.labels | {"replica": replica}, sample.value)
    return generate_latest(SimpleNamespace(collect=merged.values))
