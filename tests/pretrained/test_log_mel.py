import numpy as np
import torch
from transformers import WhisperFeatureExtractor

from turncue.pretrained.log_mel import LogMel


def test_matches_whisper_apart_from_the_delay(two_turns):
    audio = two_turns[:48000] + np.random.default_rng(0).normal(0, 3e-3, 48000).astype(np.float32)
    whispers = WhisperFeatureExtractor()(audio, sampling_rate=16000).input_features[0].T[:290]
    # Whisper's frame n is centred on sample 160 n, and ours ends at 160 (n + 1): shift by 40 samples and a frame.
    ours = LogMel()(torch.from_numpy(audio[40 : 40 + 160 * 290])[None])[0].numpy()
    np.testing.assert_allclose(ours[3:, 2:], whispers[3:, 2:], atol=0.02)


def test_a_dc_offset_changes_nothing_once_it_has_begun(two_turns):
    audio = torch.from_numpy(two_turns[None, :32000])
    torch.testing.assert_close(LogMel()(audio + 0.1)[:, 3:], LogMel()(audio)[:, 3:], atol=2e-3, rtol=0)
