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
_NO_LABEL = FrameProbabilities(p_speech=0, p_end=0, p_accept=0, p_interrupt=0, p_backchannel=0, p_not_addressed=0)


@dataclass
class _OpenTurn:
    """One stream's open turn, or the moments before one."""

    steps: deque[Samples] = field(default_factory=deque)
    earlier: str = ""  # what was said before those steps, in a long turn
    tokens: list[int] = field(default_factory=list)
    probabilities: FrameProbabilities = _NO_LABEL


class TranscribingDetector(Detector):
    """The bundled model supplies voice activity, so that the large one runs only during turns, every 240 ms."""

    def __init__(self, folder: Path, manifest: DetectorManifest, config: DetectionConfig, device: DeviceName) -> None:
        super().__init__(Detector.load().engine, manifest, reach_steps=None)
        self._config, chosen = config, choose_here(device)
        self._network = load_network(str(folder), config, chosen.dtype("auto")).to(chosen.open()).eval()
        self._turns: WeakKeyDictionary[Stream, _OpenTurn] = WeakKeyDictionary()
        self._network_lock = fork_safe_lock()

    def _hear(self, streams: Sequence[Stream], audio: np.ndarray, overlap: bool = True) -> list[list[float]]:
        activity = [FrameProbabilities(*answers).p_speech for answers in super()._hear(streams, audio, overlap=False)]
        with self._network_lock:
            labelled = [self._label_step(*each) for each in zip(streams, audio, strict=True)]
        steps = zip(labelled, activity, strict=True)
        return [list(frame._replace(p_speech=p_speech)[:-1]) for frame, p_speech in steps]  # all but the loudness

    def _label_step(self, stream: Stream, step: Samples) -> FrameProbabilities:
        turn = self._turns.get(stream) or _OpenTurn()
        if not stream.machine.in_turn:
            self._turns[stream] = _OpenTurn(deque([*turn.steps, step][-_LEAD_STEPS:]))
            stream.machine.transcript = ""
            return _NO_LABEL
        if (len(turn.steps) + 1) * STEP_S > self._config.max_audio_s:
            turn.earlier, turn.tokens = str(stream.machine.transcript), []
            turn.steps.clear()
        turn.steps.append(step)
        if len(turn.steps) % CHUNK_STEPS == 0:
            audio = np.concatenate(turn.steps)
            try:
                turn.tokens, labels = self._network.transcribe(audio, stream.in_overlap, turn.tokens)
            except RuntimeError as error:
                raise ModelFailure(f"{self.manifest.name}: {' '.join(str(error).split())}") from error
            turn.probabilities = self._probabilities(labels.tolist(), stream.in_overlap)
            stream.machine.transcript = f"{turn.earlier} {self._network.text(turn.tokens)}".strip()
        return turn.probabilities

    def _probabilities(self, labels: list[float], speaking: bool) -> FrameProbabilities:
        noise, _, complete, response, backchannel, interruption = labels
        if not speaking:
            return _NO_LABEL._replace(p_end=noise + complete + response + backchannel, p_accept=1 - noise)
        return _NO_LABEL._replace(
            p_end=noise + complete + backchannel,
            p_accept=1 - noise - complete,
            p_interrupt=response + interruption if self._config.stop_on == "prefix" else response,
            p_backchannel=backchannel,
            p_not_addressed=complete,
        )
