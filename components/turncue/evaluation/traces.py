"""What each detector made of each labelled clip. Every metric is computed from these, without the audio."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, pairwise

import numpy as np

from turncue.audio.effects import with_silence_until
from turncue.audio.spans import LEVEL_FRAME_S, levels_db, within
from turncue.bundle.policy import AnswerPolicy, Policy
from turncue.core.clock import Samples, Span, step_ends, to_samples
from turncue.corpus.schema import Label, Row
from turncue.evaluation.baselines.silero_smart_turn import SileroSmartTurn
from turncue.pretrained.smart_turn import SCORE_POINT_S
from turncue.streaming.detector import Detector
from turncue.streaming.events import Event, Frame, FrameProbabilities
from turncue.streaming.machine import TurnMachine

TRAILING_S = 3.6  # past every timeout that is scored
_SHORT_ANSWER_S = 1.0
_CLIPS_AT_ONCE = 32
# Around its first sound. Talking for much longer stops the agent whatever is said.
_OVER_THE_AGENT_S = (-0.5, 2.0)

Ending = tuple[float, bool]  # when a turn was ended, and whether by the model rather than by a timeout
_BaselineAnswers = tuple[dict[float, float], list[Ending] | None]


def fingerprint(row: Row) -> str:
    """Of its audio and text. Users' ids may repeat, so they cannot say which row a clip came from."""
    return hashlib.sha256(row.audio.bytes + (row.text or "").encode()).hexdigest()


def with_room_tone(clip: "Clip", samples: Samples) -> Samples:
    """As detectors hear it: followed by more of its own room tone, as in a call."""
    return with_silence_until(np.random.default_rng(0), samples, clip.end + TRAILING_S)


@dataclass(frozen=True)
class Clip:
    id: str
    source: str
    language: str | None
    sample_rate: int
    label: Label
    spans: list[Span]
    duration: float
    snr_db: float = np.inf  # how far its speech stands above its quietest moments
    file: str | None = None
    fingerprint: str = ""

    @classmethod
    def of(cls, row: Row, samples: Samples) -> "Clip":
        levels = levels_db(samples)
        spoken = levels[within((np.arange(len(levels)) + 0.5) * LEVEL_FRAME_S, row.spans)]
        snr_db = float(np.percentile(spoken, 75) - np.percentile(levels, 10)) if len(spoken) else np.inf
        return cls(
            id=row.id,
            source=row.source,
            language=row.language,
            sample_rate=row.sample_rate,
            label=Label(str(row.label)),
            spans=row.spans,
            duration=row.duration,
            snr_db=snr_db,
            file=row.audio.path or row.recording,
            fingerprint=fingerprint(row),
        )

    @property
    def holds(self) -> list[Span]:
        return [(end, resume) for (_, end), (resume, _) in pairwise(self.spans)]

    @property
    def end(self) -> float:
        return self.spans[-1][1] if self.spans else self.duration

    @property
    def is_short(self) -> bool:
        return self.end - self.spans[0][0] < _SHORT_ANSWER_S

    @property
    def should_stop_the_agent(self) -> bool | None:
        """None where its label does not say: a short answer may be a backchannel."""
        if self.label in (Label.BACKCHANNEL, Label.NOISE):
            return False
        return True if self.label.is_finished_turn and not self.is_short else None


@dataclass(frozen=True)
class Trace:
    clip: Clip
    probabilities: dict[str, np.ndarray]  # by model: (steps, frame probabilities)
    baseline_scores: dict[float, float] = field(default_factory=dict)  # by the time at which the pause starts
    baseline_endings: list[Ending] | None = None
    stops_the_agent: dict[str, bool] = field(default_factory=dict)  # by model, when the clip is played over it

    def p_end_at(self, model: str, times: np.ndarray) -> np.ndarray:
        """From the last step that had been heard whole."""
        p_end = self.probabilities[model][:, FrameProbabilities._fields.index("p_end")]
        return np.append(0, p_end)[np.searchsorted(step_ends(len(p_end)), times + 1e-9)]

    def validity(self, model: str) -> float:
        """Its highest probability of being a real turn, from its start until just after its end."""
        p_accept = self.probabilities[model][:, FrameProbabilities._fields.index("p_accept")]
        return float(p_accept[within(step_ends(len(p_accept)), [(self.clip.spans[0][0], self.clip.end + 0.5)])].max())

    def turn_ends(self, model: str, policy: Policy, answer: AnswerPolicy | None = None) -> list[Event]:
        """With the agent silent the probes do not depend on the policy, so any policy can be replayed."""
        machine, probabilities = TurnMachine(policy), self.probabilities[model]
        machine.follow(policy, answer, keep_answer=True)
        times = step_ends(len(probabilities)).tolist()
        steps = zip(times, map(FrameProbabilities._make, probabilities.tolist()), strict=True)
        events = [event for step in steps for event in machine.step(*step)] + machine.close(times[-1])
        return [event for event in events if event.type == "turn_end"]

    def endings(self, model: str, policy: Policy) -> list[Ending]:
        return [(end.time, end.reason == "complete") for end in self.turn_ends(model, policy)]


def thinned(rows: Iterable[Row], share: float) -> Iterator[Row]:
    """An even share of them, from the first."""
    return (row for index, row in enumerate(rows) if not index or int(index * share) != int((index - 1) * share))


def trace(
    rows: Iterable[Row],
    detectors: dict[str, Detector],
    baseline: SileroSmartTurn | None = None,
    *,
    over_the_agent: bool = False,
    baseline_threads: int = 1,
) -> Iterator[Trace]:
    scorable = (row for row in rows if row.label is not Label.IMPULSE_RESPONSE)
    while batch := list(islice(scorable, _CLIPS_AT_ONCE)):
        recorded = [row.samples() for row in batch]
        clips = list(map(Clip.of, batch, recorded))
        audio = list(map(with_room_tone, clips, recorded))
        asked = _ask_about_each(baseline, clips, audio, baseline_threads) if baseline else [({}, None) for _ in clips]
        heard = {name: _probabilities(detector, audio) for name, detector in detectors.items()}
        stops = {name: _stops(detector, clips, audio) for name, detector in detectors.items() if over_the_agent}
        for index, (clip, (scores, endings)) in enumerate(zip(clips, asked, strict=True)):
            probabilities = {name: of_each_clip[index] for name, of_each_clip in heard.items()}
            yield Trace(clip, probabilities, scores, endings, {name: each[index] for name, each in stops.items()})


def _probabilities(detector: Detector, audio: Sequence[Samples]) -> list[np.ndarray]:
    # Longest first, so that the streams still running stay in neighbouring slots.
    order = np.argsort([-len(samples) for samples in audio], kind="stable")
    streams = [detector.stream(frames=True) for _ in audio]
    outputs = detector.push_many(streams, [audio[index] for index in order])
    for stream in streams:
        stream.close()
    frames = [[item.beliefs for item in output if isinstance(item, Frame)] for output in outputs]
    return [np.array(frames[place], np.float32) for place in np.argsort(order)]


def _stops(detector: Detector, clips: Sequence[Clip], audio: Sequence[Samples]) -> list[bool]:
    streams, excerpts = [detector.stream() for _ in audio], []
    for stream, clip, samples in zip(streams, clips, audio, strict=True):
        stream.playback, onset = True, clip.spans[0][0] if clip.spans else -_OVER_THE_AGENT_S[0]
        first, last = (to_samples(max(0, onset + seconds)) for seconds in _OVER_THE_AGENT_S)
        excerpts.append(samples[first:last])
    outputs = detector.push_many(streams, excerpts)
    for stream in streams:
        stream.abandon()
    return [any(event.type == "interrupt" for event in events) for events in outputs]


def _ask_about_each(
    baseline: SileroSmartTurn, clips: Sequence[Clip], audio: Sequence[Samples], threads: int
) -> list[_BaselineAnswers]:
    """Nearly all of its time is in ONNX Runtime, which lets other threads run."""
    with ThreadPoolExecutor(threads, thread_name_prefix="baseline") as pool:
        return list(pool.map(partial(_ask_baseline, baseline), clips, audio))


def _ask_baseline(baseline: SileroSmartTurn, clip: Clip, samples: Samples) -> _BaselineAnswers:
    pauses = [start for start, resume in clip.holds if resume - start >= SCORE_POINT_S - 1e-9]
    if clip.spans:
        pauses.append(clip.end)
    scores = {start: baseline.smart_turn(samples[: to_samples(start + SCORE_POINT_S)]) for start in pauses}
    return scores, baseline.stream().push(samples)
