from functools import cache

import numpy as np
from transformers.audio_utils import mel_filter_bank

from turncue.core.clock import SAMPLE_RATE


@cache
def mel_filters() -> np.ndarray:
    """Whisper's filter bank: the 201 bins of a 25 ms window to 80 Slaney bands."""
    return mel_filter_bank(201, 80, 0, SAMPLE_RATE / 2, SAMPLE_RATE, "slaney", "slaney").astype(np.float32)
