"""The usual open pair, Silero VAD with Smart Turn, with the settings and rules of Pipecat 1.15."""

from collections import deque

import numpy as np
from scipy import signal

from turncue.core.clock import SAMPLE_RATE, Samples
from turncue.core.runtime import onnx_session, packaged_file
from turncue.pretrained.smart_turn import PIPECAT, SmartTurn

_WINDOW, _CONTEXT = 512, 64
_WINDOW_S = _WINDOW / SAMPLE_RATE
_CONFIDENCE, _MIN_VOLUME, _AGREEING_WINDOWS = 0.7, 0.6, 6
_LEAD_WINDOWS, _HEARD_WINDOWS, _LOUDNESS_WINDOWS = 22, 250, 12
_FALLBACK_S, _RESET_S = 3.0, 2.0


class SileroSmartTurn:
    """The two models, shared by any number of streams."""

    def __init__(self, with_volume: bool = True) -> None:
        self.smart_turn, self.with_volume = SmartTurn(), with_volume
        self.vad = onnx_session(packaged_file("pipecat", "audio/vad/data/silero_vad.onnx", PIPECAT))
        # BS.1770's weighting: a shelf of 4 dB above 1.5 kHz, and a low cut.
        corner = 2 * np.pi * 1500
        shelf = signal.bilinear([1.585, 1.78 * corner, corner**2], [1, 1.414 * corner, corner**2], SAMPLE_RATE)
        low_cut = signal.butter(2, 38, "highpass", fs=SAMPLE_RATE, output="sos")
        self.weighting = np.vstack([signal.tf2sos(*shelf), low_cut])

    def stream(self) -> "SileroSmartTurnStream":
        return SileroSmartTurnStream(self)


class SileroSmartTurnStream:
    def __init__(self, baseline: SileroSmartTurn) -> None:
        self._baseline, self._pending = baseline, np.zeros(_CONTEXT, np.float32)
        self._vad_state, self._filter_state = np.zeros((2, 1, 128), np.float32), np.zeros((2, 2))
        self._heard: deque[Samples] = deque(maxlen=_HEARD_WINDOWS)
        self._scores: deque[float] = deque(maxlen=5)
        self._powers: deque[float] = deque(maxlen=_LOUDNESS_WINDOWS)
        self._time = self._reset_at = self._volume = 0.0
        self._speaking = self._in_turn = False
        self._disagreeing, self._stopped_at = 0, 0.0

    def push(self, samples: Samples) -> list[tuple[float, bool]]:
        """When turns ended, and whether Smart Turn ended them rather than the fallback."""
        self._pending, endings = np.concatenate([self._pending, samples]), []
        for is_loud in self._are_loud((len(self._pending) - _CONTEXT) // _WINDOW):
            window, self._pending = self._pending[: _CONTEXT + _WINDOW], self._pending[_WINDOW:]
            if (by_model := self._step(window, is_loud)) is not None:
                self._in_turn = False
                self._heard.clear()
                endings.append((self._time, by_model))
        return endings

    def _step(self, window: Samples, is_loud: bool) -> bool | None:
        self._time += _WINDOW_S
        self._heard.append(window[_CONTEXT:])
        is_speech = self._is_voice(window) and is_loud
        self._disagreeing = self._disagreeing + 1 if is_speech != self._speaking else 0
        if self._disagreeing >= _AGREEING_WINDOWS:
            self._speaking, self._disagreeing = not self._speaking, 0
            if not self._speaking:
                self._stopped_at = self._time
                return True if self._baseline.smart_turn(np.concatenate(self._heard)) > 0.5 else None
            while not self._in_turn and len(self._heard) > _LEAD_WINDOWS:
                self._heard.popleft()
            self._in_turn = True
        overdue = self._in_turn and not self._speaking and self._time - self._stopped_at >= _FALLBACK_S
        return False if overdue else None

    def _is_voice(self, window: Samples) -> bool:
        inputs = {"input": window[None], "state": self._vad_state, "sr": np.array(SAMPLE_RATE)}
        score, self._vad_state = self._baseline.vad.run(None, inputs)
        self._scores.append(score.item())
        if self._time - self._reset_at >= _RESET_S and not self._speaking and max(self._scores) < 0.1:
            self._vad_state, self._reset_at = np.zeros_like(self._vad_state), self._time
        return self._scores[-1] >= _CONFIDENCE

    def _are_loud(self, windows: int) -> list[bool]:
        """Of the next windows. They are filtered together, since a call costs more than a window does."""
        if not (windows and self._baseline.with_volume):
            return [True] * windows
        samples = self._pending[_CONTEXT : _CONTEXT + windows * _WINDOW]
        weighted, self._filter_state = signal.sosfilt(self._baseline.weighting, samples, zi=self._filter_state)
        return [self._next_volume(window) >= _MIN_VOLUME for window in weighted.reshape(windows, _WINDOW)]

    def _next_volume(self, weighted: np.ndarray) -> float:
        self._powers.append(float(weighted @ weighted) / _WINDOW)
        loudness = -0.691 + 10 * np.log10(sum(self._powers) / len(self._powers) + 1e-20)
        self._volume += 0.2 * (min(1, max(0, (loudness + 110) / 100)) - self._volume)
        return self._volume
