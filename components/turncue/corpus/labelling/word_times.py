"""Forced alignment in Whisper's languages: as its decoder reads a transcript, it attends to each word's audio."""

import re
from functools import cache

import numpy as np
import torch
from scipy import ndimage
from transformers import AutoTokenizer, GenerationConfig, WhisperForConditionalGeneration
from transformers.modeling_outputs import BaseModelOutput

from turncue.audio.spans import within
from turncue.core.clock import SAMPLE_RATE, Samples, Span
from turncue.core.errors import TurncueError
from turncue.corpus.schema import Word
from turncue.corpus.words import UNSPACED
from turncue.pretrained.loading import config_of
from turncue.pretrained.log_mel import LogMel
from turncue.pretrained.whisper import whisper_layers

_FRAME_S = 0.02
_WHISPER_SAMPLES, _PADDING_S = 30 * SAMPLE_RATE, 3
_SNAP_FRAMES = 8  # a boundary this near a pause is at that pause
# Scripts that put no space between words are timed by character.
_WORD = re.compile(rf"\s*(?:[{UNSPACED}][^\w\s]*|[^\s{UNSPACED}]+)")


class Aligner:
    def __init__(self, name: str) -> None:
        self._special = _alignment_settings(name)
        self._tokenizer, self._log_mel = AutoTokenizer.from_pretrained(name), LogMel()
        self._model = WhisperForConditionalGeneration.from_pretrained(
            name, dtype=torch.float32, attn_implementation="eager"
        ).eval()

    def __call__(self, samples: Samples, spans: list[Span], text: str, language: str | None) -> list[Word] | None:
        """Each word's times, within `spans`. None for more audio or text than Whisper takes at once."""
        words = _WORD.findall(" " + (text.capitalize() if text.isupper() else text))
        # The transcript is text, even if it spells one of Whisper's control tokens.
        tokens = self._tokenizer(words, add_special_tokens=False, split_special_tokens=True).input_ids
        firsts = np.cumsum([0, *map(len, tokens)])
        times = np.arange(0, len(samples) / SAMPLE_RATE, _FRAME_S)
        spoken = np.flatnonzero(within(times + _FRAME_S / 2, spans))
        too_long = len(samples) > _WHISPER_SAMPLES
        if too_long or firsts[-1] > min(len(spoken), self._model.config.max_target_positions - 4):
            return None
        attention = self._attention(samples, [token for word in tokens for token in word], language)[..., : len(times)]
        attention = (attention - attention.mean(1, keepdims=True)) / (attention.std(1, keepdims=True) + 1e-9)
        # The last row is for the token after the transcript. It counts in the mean, and takes no time.
        scores = ndimage.median_filter(attention, (1, 1, 5)).mean(0)[:-1, spoken]
        edges = np.append(monotonic_starts(scores), len(spoken))[firsts]
        for pause in np.flatnonzero(np.diff(spoken) > 1) + 1:
            nearest = np.abs(edges - pause).argmin()
            if 0 < nearest < len(words) and abs(edges[nearest] - pause) <= _SNAP_FRAMES:
                edges[nearest] = pause
        starts, ends = times[spoken[edges[:-1]]], times[spoken[edges[1:] - 1]] + _FRAME_S
        timed = zip(words, starts.round(2), ends.round(2), strict=True)
        return [Word(word=word.strip(), start=start, end=end) for word, start, end in timed]

    @torch.inference_mode()
    def _attention(self, samples: Samples, tokens: list[int], language: str | None) -> np.ndarray:
        """Of the heads that follow the audio, as each token is predicted: (heads, tokens + 1, frames)."""
        special, model = self._special, self._model
        # A little silence does as well as the full 30 s that Whisper expects, at a fraction of the cost.
        size = min(_WHISPER_SAMPLES, (len(samples) // SAMPLE_RATE + _PADDING_S) * SAMPLE_RATE)
        mels = self._log_mel(torch.from_numpy(np.pad(samples, (0, size - len(samples))))[None])
        *_, last = whisper_layers(model.model.encoder, mels)
        heard = BaseModelOutput(model.model.encoder.layer_norm(last))
        spoken_in = special.lang_to_id.get(f"<|{(language or '').split('-')[0].lower()}|>")
        if spoken_in is None:
            spoken_in = int(model.detect_language(encoder_outputs=heard))
        prompt = [special.decoder_start_token_id, spoken_in, special.task_to_id["transcribe"]]
        read = model.model.decoder(
            torch.tensor([[*prompt, special.no_timestamps_token_id, *tokens]]),
            encoder_hidden_states=heard.last_hidden_state,
            output_attentions=True,
            use_cache=False,
        )
        heads = [read.cross_attentions[layer][0, head, len(prompt) :] for layer, head in special.alignment_heads]
        return torch.stack(heads).numpy()


def monotonic_starts(scores: np.ndarray) -> np.ndarray:
    """Gives each row of (tokens, frames) one run of frames, in order, for the highest total. Where each begins."""
    tokens, frames = scores.shape
    best, advanced = np.append(scores[0, 0], np.full(tokens - 1, -np.inf)), np.zeros((frames, tokens), bool)
    for frame in range(1, frames):
        previous = np.append(-np.inf, best[:-1])
        advanced[frame], best = previous > best, np.maximum(previous, best) + scores[:, frame]
    starts, token = np.zeros(tokens, int), tokens - 1
    for frame in range(frames - 1, 0, -1):
        if advanced[frame, token]:
            starts[token], token = frame, token - 1
    return starts


def _alignment_settings(name: str) -> GenerationConfig:
    settings = GenerationConfig.from_pretrained(name) if config_of(name).model_type == "whisper" else None
    if not all(getattr(settings, needed, None) for needed in ("alignment_heads", "lang_to_id")):
        raise TurncueError(f"{name}: label.aligner must be a multilingual Whisper model with alignment heads")
    return settings


aligner = cache(Aligner)
