"""A captured call through a model again, with every command at the sample where it came."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, cast

import soundfile

from turncue import Detector, Event, Frame, TurncueError, bundle
from turncue.audio.envelope import Envelope
from turncue.core.clock import Samples, to_samples
from turncue.corpus.captures import Capture, Control
from turncue.streaming.controls import Changes
from turncue.streaming.events import from_dict
from turncue_flows.calls.finding import CapturedFile

# Another CPU rounds a probability a little differently, so that is not part of a decision.
_DECISION = ("type", "turn", "time", "start", "end", "reason")


class LoadedModel(NamedTuple):
    ref: str
    detector: Detector
    digest: str


@cache
def load_model(ref: str) -> LoadedModel:
    folder = bundle.resolve(ref)
    return LoadedModel(ref, Detector.load(folder), bundle.digest(folder / bundle.MANIFEST))


def decision_of(event: Event) -> tuple[Any, ...]:
    return tuple(getattr(event, name) for name in _DECISION)


@dataclass
class Replay:
    file: CapturedFile
    capture: Capture
    samples: Samples
    rate: int
    model: LoadedModel | None = None
    why_no_model: str | None = None
    outputs: Sequence[Event | Frame] = ()

    @property
    def offset(self) -> float:
        return self.capture.live.offset if self.capture.live else 0

    @property
    def controls(self) -> list[Control]:
        """Without the commands themselves, the playback spans stand for them."""
        if self.capture.live:
            return self.capture.live.controls
        edges = [edge for span in self.capture.playback for edge in span]
        return [Control(sample=to_samples(edge, self.rate), playback=n % 2 == 0) for n, edge in enumerate(edges)]

    @property
    def live_events(self) -> list[Event] | None:
        return [cast(Event, from_dict(fields)) for fields in self.capture.live.events] if self.capture.live else None

    @property
    def events(self) -> list[Event]:
        return [output for output in self.outputs if isinstance(output, Event)]

    @property
    def is_by_live_model(self) -> bool:
        return bool(self.model and self.capture.live and self.model.digest == self.capture.live.model_digest)

    @property
    def is_identical(self) -> bool | None:
        """None where there is nothing to compare."""
        if not self.model or (live := self.live_events) is None:
            return None
        return list(map(decision_of, live)) == list(map(decision_of, self.events))

    @property
    def has_two_sides(self) -> bool:
        """Whether the live events are worth showing beside the replayed ones."""
        return self.is_identical is not None and not (self.is_identical and self.is_by_live_model)

    def to_dict(self) -> dict[str, Any]:
        live = self.capture.live
        return {
            "file": self.file.path,
            "model": self.capture.model,
            "settings": live.settings if live else None,
            "commands": [
                {"time": self.time_of(control), **control.model_dump(exclude={"sample"}, exclude_none=True)}
                for control in self.controls
            ],
            "live": live.events if live else None,
            "replayed_by": self.model.ref if self.model else None,
            "replayed": [event.to_dict() for event in self.events] if self.model else None,
            "identical": self.is_identical,
        }

    def time_of(self, control: Control) -> float:
        return round(self.offset + control.sample / self.rate, 6)

    def save_plot(self, path: Path, title: str) -> None:
        from turncue.evaluation.reports.plot import save_plot

        list((envelope := Envelope(self.rate)).measuring([self.samples]))
        times, peaks = envelope.levels()
        playback = [(start + self.offset, end + self.offset) for start, end in self.capture.playback]
        live = self.live_events or []
        outputs, beside = self.outputs if self.model else live, live if self.has_two_sides else []
        save_plot(path, title, (times + self.offset, peaks), outputs, playback, live=beside)


def replay(file: CapturedFile, ref: str | None = None) -> Replay:
    """By default with the model that answered, if that can still be had."""
    with file.opened() as (flac, capture):
        try:
            done = Replay(file, capture, flac.read(dtype="float32"), flac.samplerate)
        except soundfile.SoundFileError:
            raise TurncueError("its audio is damaged") from None
    try:
        done.model = load_model(ref) if ref else _model_that_answered(capture)
    except TurncueError as error:
        if ref or not capture.live:
            raise
        done.why_no_model = str(error)
    else:
        done.outputs = _outputs(done.model.detector, done)
    return done


def _model_that_answered(capture: Capture) -> LoadedModel:
    if capture.live:
        model = load_model(capture.live.model_ref)
        is_same = model.digest == capture.live.model_digest
    else:
        model = load_model(capture.model if capture.model.startswith("models:") else bundle.BUNDLED)
        is_same = capture.model in (model.ref, model.detector.manifest.name)
    if not is_same:
        raise TurncueError(f"{model.ref} is not the model that answered, {capture.model}; name one with --model")
    return model


def _outputs(detector: Detector, call: Replay) -> list[Event | Frame]:
    live, outputs, fed = call.capture.live, [], 0
    is_closed = not live or live.ending == "closed"
    settings = cast(Changes, live.settings if live else {})
    with detector.stream(call.rate, offset=call.offset, frames=True, **settings) as stream:
        # When a socket drops, the server leaves the audio that it has not yet decided.
        samples = call.samples[: live.steps * stream.resampler.step_samples] if live and not is_closed else call.samples
        for control in call.controls:
            outputs += stream.push(samples[fed : (fed := control.sample)])
            if control.playback is not None:
                stream.playback = control.playback
            if control.update is not None:
                stream.update(**cast(Changes, control.update))
        outputs += stream.push(samples[fed:])
        return outputs + stream.close() if is_closed else outputs
