"""Smart Turn v3.2 (BSD-2-Clause), run as Pipecat runs it. It serves as a baseline and as an optional teacher."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, sparse, special

from turncue.audio.mel import mel_filters
from turncue.bundle import digest
from turncue.core.clock import SAMPLE_RATE, Samples
from turncue.core.runtime import onnx_session, packaged_file

PIPECAT = "--no-deps pipecat-ai==1.15.0"
SCORE_POINT_S = 0.2  # how long into a pause it is asked
LEAD_S = 0.5  # how much it hears from before the turn
_CONTEXT_S = 8
_CONTEXT_SAMPLES = _CONTEXT_S * SAMPLE_RATE
_WINDOW, _HOP = 400, 160


def model_file() -> Path:
    return packaged_file("pipecat", "audio/turn/smart_turn/data/smart-turn-v3.2-cpu.onnx", PIPECAT)


class SmartTurn:
    def __init__(self) -> None:
        self._session = onnx_session(model_file())
        self._hann = np.hanning(_WINDOW + 1)[:-1].astype(np.float32)
        # A dense product would wake BLAS's threads, whose spinning would count against it in benchmarks.
        self._filters = sparse.csr_array(mel_filters())

    def __call__(self, turn_so_far: Samples) -> float:
        """The probability that the turn is complete."""
        heard = turn_so_far[-_CONTEXT_SAMPLES:]
        heard = np.pad(heard, (_CONTEXT_SAMPLES - len(heard), 0))
        heard = (heard - heard.mean()) / np.sqrt(heard.var() + 1e-7)
        frames = sliding_window_view(np.pad(heard, _WINDOW // 2, mode="reflect"), _WINDOW)[::_HOP][:-1]
        mels = np.log10(np.maximum(np.abs(fft.rfft(frames * self._hann)) ** 2 @ self._filters, 1e-10))
        features = (np.maximum(mels, mels.max() - 8) + 4) / 4
        return float(self._session.run(None, {"input_features": features.T[None].astype(np.float32)})[0].item())


class SmartTurnTeacher:
    context_s = _CONTEXT_S

    def __init__(self) -> None:
        self._model, self.identity = SmartTurn(), f"smart-turn-{digest(model_file())[:12]}"

    def knows(self, language: str | None) -> bool:
        return True

    def __call__(self, clips: Sequence[Samples], languages: Sequence[str | None]) -> list[float | None]:
        """The log odds that each clip is a complete turn."""
        return special.logit(np.clip([self._model(clip) for clip in clips], 1e-6, 1 - 1e-6)).tolist()
