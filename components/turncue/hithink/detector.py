"""The audio language model behind the same `Detector`, streams and state machine."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np

from turncue.bundle import HiThinkManifest, Manifest, read_as, resolve
from turncue.clock import STEP_S, Samples
from turncue.device import DeviceName, choose_here
from turncue.errors import ModelFailure
from turncue.hithink.config import CHUNK_STEPS
from turncue.hithink.networks import load_network
from turncue.hithink.samples import LEAD_S
from turncue.runtime import fork_safe_lock
from turncue.streaming.detector import Detector
from turncue.streaming.engine import OnnxEngine
from turncue.streaming.events import Beliefs
from turncue.streaming.stream import Stream

_LEAD_STEPS = round(LEAD_S / STEP_S) + 1  # the step that opens a turn holds its first speech
_UNJUDGED = Beliefs(p_speech=0, p_end=0, p_accept=0, p_interrupt=0, p_backchannel=0, p_not_addressed=0)


@dataclass
class _Heard:
    """One stream's open turn, or the moments before one."""

    steps: deque[Samples] = field(default_factory=deque)
    earlier: str = ""  # what was said before those steps, in a long turn
    tokens: list[int] = field(default_factory=list)
    beliefs: Beliefs = _UNJUDGED


class TranscribingDetector(Detector):
    """The bundled model supplies voice activity, so that the large one runs only during turns, every 240 ms."""

    def __init__(self, folder: Path, manifest: HiThinkManifest, device: DeviceName) -> None:
        voice = read_as(Manifest, bundled := resolve(None))
        super().__init__(OnnxEngine(bundled, voice, 1), voice)
        self.manifest, self._reach_steps, self._hearing, chosen = manifest, None, manifest.hearing, choose_here(device)
        self._network = load_network(str(folder), manifest.hearing, chosen.dtype("auto")).to(chosen.open()).eval()
        self._heard: WeakKeyDictionary[Stream, _Heard] = WeakKeyDictionary()
        self._judging = fork_safe_lock()

    def _step(self, streams: Sequence[Stream]) -> np.ndarray:
        slots, audio = np.array([stream.slot for stream in streams]), self._next_audio(streams)
        voices = map(Beliefs._make, self._run(slots, audio, self._probes[np.zeros_like(slots)]).tolist())
        with self._judging:
            judged = [self._hear(*each) for each in zip(streams, audio, strict=True)]
        return np.array(
            [b._replace(p_speech=v.p_speech, loudness=v.loudness) for b, v in zip(judged, voices, strict=True)]
        )

    def _hear(self, stream: Stream, step: Samples) -> Beliefs:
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
                heard.tokens, labels = self._network.judge(
                    np.concatenate(heard.steps), stream.contests_floor, heard.tokens
                )
            except RuntimeError as error:
                raise ModelFailure(f"{self.manifest.name}: {' '.join(str(error).split())}") from error
            heard.beliefs = self._beliefs(labels.tolist(), stream.contests_floor)
            stream.machine.transcript = f"{heard.earlier} {self._network.text(heard.tokens)}".strip()
        return heard.beliefs

    def _beliefs(self, labels: list[float], speaking: bool) -> Beliefs:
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
