"""The audio language model behind the same `Detector`, streams and state machine."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from turncue.bundle import DetectorManifest
from turncue.core.clock import STEP_S, Samples
from turncue.core.device import DeviceName, choose_here
from turncue.core.errors import ModelFailure
from turncue.core.runtime import fork_safe_lock
from turncue.hithink.config import CHUNK_STEPS, DetectionConfig
from turncue.hithink.networks import load_network
from turncue.hithink.samples import LEAD_S
from turncue.streaming.detector import Detector
from turncue.streaming.events import FrameProbabilities
from turncue.streaming.stream import Stream

_LEAD_STEPS = round(LEAD_S / STEP_S) + 1  # the step that opens a turn holds its first speech
_UNJUDGED = FrameProbabilities(p_speech=0, p_end=0, p_accept=0, p_interrupt=0, p_backchannel=0, p_not_addressed=0)


@dataclass
class _Heard:
    """One stream's open turn, or the moments before one."""

    steps: deque[Samples] = field(default_factory=deque)
    earlier: str = ""  # what was said before those steps, in a long turn
    tokens: list[int] = field(default_factory=list)
    probabilities: FrameProbabilities = _UNJUDGED


class TranscribingDetector(Detector):
    """The bundled model supplies voice activity, so that the large one runs only during turns, every 240 ms."""

    def __init__(self, folder: Path, manifest: DetectorManifest, hearing: DetectionConfig, device: DeviceName) -> None:
        super().__init__(Detector.load().engine, manifest, reach_steps=None)
        self._hearing, chosen = hearing, choose_here(device)
        self._network = load_network(str(folder), hearing, chosen.dtype("auto")).to(chosen.open()).eval()
        self._heard: WeakKeyDictionary[Stream, _Heard] = WeakKeyDictionary()
        self._judging = fork_safe_lock()

    def _step(self, streams: Sequence[Stream]) -> np.ndarray:
        slots, audio = np.array([stream.slot for stream in streams]), self._next_audio(streams)
        voices = map(FrameProbabilities._make, self._run(slots, audio, self._probes[np.zeros_like(slots)]).tolist())
        with self._judging:
            judged = [self._hear(*each) for each in zip(streams, audio, strict=True)]
        return np.array(
            [b._replace(p_speech=v.p_speech, loudness=v.loudness) for b, v in zip(judged, voices, strict=True)]
        )

    def _hear(self, stream: Stream, step: Samples) -> FrameProbabilities:
        heard = self._heard.get(stream) or _Heard()
        if not stream.machine.in_turn:
            self._heard[stream] = _Heard(deque([*heard.steps, step][-_LEAD_STEPS:]))
            stream.machine.transcript = ""
            return _UNJUDGED
        if (len(heard.steps) + 1) * STEP_S > self._hearing.max_audio_s:
            heard.earlier, heard.tokens = str(stream.machine.transcript), []
            heard.steps.clear()
        heard.steps.append(step)
        if len(heard.steps) % CHUNK_STEPS == 0:
            try:
                heard.tokens, labels = self._network.judge(np.concatenate(heard.steps), stream.in_overlap, heard.tokens)
            except RuntimeError as error:
                raise ModelFailure(f"{self.manifest.name}: {' '.join(str(error).split())}") from error
            heard.probabilities = self._probabilities(labels.tolist(), stream.in_overlap)
            stream.machine.transcript = f"{heard.earlier} {self._network.text(heard.tokens)}".strip()
        return heard.probabilities

    def _probabilities(self, labels: list[float], speaking: bool) -> FrameProbabilities:
        noise, _, complete, response, backchannel, interruption = labels
        if not speaking:
            return _UNJUDGED._replace(p_end=noise + complete + response + backchannel, p_accept=1 - noise)
        return _UNJUDGED._replace(
            p_end=noise + complete + backchannel,
            p_accept=1 - noise - complete,
            p_interrupt=response + interruption * (self._hearing.stop_on == "prefix"),
            p_backchannel=backchannel,
            p_not_addressed=complete,
        )
