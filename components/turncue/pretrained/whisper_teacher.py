"""Whisper as a judge of pauses: would it put a full stop after the last word, or a comma?"""

import hashlib
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    AutoTokenizer,
    DynamicCache,
    EncoderDecoderCache,
    GenerationConfig,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
)

from turncue.core.clock import SAMPLE_RATE, Samples
from turncue.core.device import Device
from turncue.core.errors import TurncueError
from turncue.pretrained.loading import config_of
from turncue.pretrained.whisper import encode_thinned

_METHOD = 1  # raise it with any change that moves the scores, since caches hold them
_FINAL_MARKS, _OPEN_MARKS = (".", "?", "!"), (",", "...", "-", "--")
# Faster than anyone talks. A transcript that runs past this is repeating itself.
_MAX_TOKENS_PER_S, _SPARE_TOKENS = 7, 8
_MIN_ENGLISH = 0.1
_MAX_NO_SPEECH = 0.6  # above it, Whisper would make words up


def generation_settings(name: str) -> Any:
    try:
        settings = GenerationConfig.from_pretrained(name) if config_of(name).model_type == "whisper" else None
    except OSError:
        settings = None
    if not getattr(settings, "lang_to_id", None):
        raise TurncueError(f"{name}: label.whisper must be a multilingual Whisper model, such as openai/whisper-base")
    return settings


class WhisperTeacher:
    context_s = 7

    def __init__(self, name: str, device: Device, padding_stride: int) -> None:
        self._settings, self._stride = generation_settings(name), padding_stride
        self._tokenizer = AutoTokenizer.from_pretrained(name)
        self._features = WhisperFeatureExtractor(feature_size=config_of(name).num_mel_bins)
        model = WhisperForConditionalGeneration.from_pretrained(name, dtype=torch.float32, attn_implementation="sdpa")
        self.identity = f"whisper-{_METHOD}-{padding_stride}-{_weights_digest(model)}"
        self._model = model.eval().to(device.open(), device.dtype("auto"))
        self._final, self._open = map(self._tokenizer.convert_tokens_to_ids, (_FINAL_MARKS, _OPEN_MARKS))
        self._end = self._tokenizer.eos_token_id  # control tokens and timestamps come after it
        self._suppressed = [token for token in self._settings.suppress_tokens or [] if token < self._end]

    def knows(self, language: str | None) -> bool:
        return language in (None, "en")

    def __call__(self, clips: Sequence[Samples], languages: Sequence[str | None]) -> list[float | None]:
        """The log odds of a final mark against an open one, after each clip's last word.

        None for a clip with no words, with a transcript that does not end, or of no given language and not English.
        """
        return list(map(self._after_last_word, self._transcripts(clips, languages)))

    def words(self, clips: Sequence[Samples]) -> list[str]:
        """What is said in each English clip. Empty where it has no score."""
        transcripts = self._transcripts(clips, ["en"] * len(clips))
        return [self._tokenizer.decode([token for token, _ in one[:-1]]).strip() for one in transcripts]

    @torch.inference_mode()
    def _transcripts(self, clips: Sequence[Samples], languages: Sequence[str | None]) -> list[list[tuple[int, float]]]:
        encoder, settings = self._model.model.encoder, self._settings
        encoded = [encode_thinned(encoder, self._features, clip, self._stride) for clip in clips]
        decoding = Decoding(self._model.model.decoder, *zip(*encoded, strict=True))
        prompt = [settings.decoder_start_token_id, settings.lang_to_id["<|en|>"], settings.task_to_id["transcribe"]]
        states = decoding.read([[*prompt, settings.no_timestamps_token_id]] * len(clips))
        limits = {
            place: _SPARE_TOKENS + math.ceil(_MAX_TOKENS_PER_S * len(clips[place]) / SAMPLE_RATE)
            for place in self._with_english_speech(states[:, 0], languages)
        }
        transcripts = self._transcribe(decoding, states[:, -1], limits)
        return [transcripts.get(place, []) for place in range(len(clips))]

    def _with_english_speech(self, first_states: Tensor, given: Sequence[str | None]) -> list[int]:
        """The first token that Whisper predicts is the language, or else says that there is no speech."""
        logits, languages = self._model.proj_out(first_states).float(), self._settings.lang_to_id
        no_speech = logits.softmax(-1)[:, self._settings.no_timestamps_token_id - 1].tolist()
        english = logits[:, [*languages.values()]].softmax(-1)[:, [*languages].index("<|en|>")].tolist()
        return [
            place
            for place, language in enumerate(given)
            if no_speech[place] <= _MAX_NO_SPEECH and (language or english[place] >= _MIN_ENGLISH)
        ]

    def _logits(self, states: Tensor, tokens: list[int]) -> Tensor:
        """In float32, since bfloat16 would round them to eighths."""
        return states.float() @ self._model.proj_out.weight[tokens].float().T

    def _transcribe(
        self, decoding: "Decoding", states: Tensor, limits: dict[int, int]
    ) -> dict[int, list[tuple[int, float]]]:
        """Greedily. Of each clip that ends within its limit, every token with the log odds at its place."""
        places = list(range(len(states)))
        unfinished: dict[int, list[tuple[int, float]]] = {place: [] for place in limits}
        finished = {}
        while unfinished:
            logits = self._model.proj_out(states)[:, : self._end + 1].float()
            logits[:, self._suppressed] = -math.inf
            tokens = logits.argmax(-1).tolist()
            odds = self._logits(states, self._final).logsumexp(-1) - self._logits(states, self._open).logsumexp(-1)
            for place, token, log_odds in zip(places, tokens, odds.tolist(), strict=True):
                if place in unfinished:
                    unfinished[place].append((token, log_odds))
                    if token == self._end:
                        finished[place] = unfinished.pop(place)
                    elif len(unfinished[place]) > limits[place]:
                        del unfinished[place]
            # Dropping clips copies the cache, so wait until there are enough to drop.
            if 0 < len(unfinished) <= 0.7 * len(places):
                kept = [index for index, place in enumerate(places) if place in unfinished]
                places, tokens = [places[index] for index in kept], [tokens[index] for index in kept]
                decoding.keep(kept)
            if unfinished:
                states = decoding.read([[token] for token in tokens])[:, -1]
        return finished

    def _after_last_word(self, transcript: list[tuple[int, float]]) -> float | None:
        for (token, _), (_, log_odds) in reversed(list(pairwise(transcript))):
            if any(character.isalnum() for character in self._tokenizer.decode([token])):
                return log_odds
        return None


class Decoding:
    """A batch in Whisper's decoder, whose own `forward` cannot weight the encoder's frames."""

    def __init__(self, decoder: Any, frames: Sequence[Tensor], log_weights: Sequence[Tensor]) -> None:
        self._decoder, self._frames = decoder, pad_sequence(list(frames), batch_first=True)
        self._log_weights = pad_sequence(list(log_weights), batch_first=True, padding_value=-math.inf)[:, None, None]
        self._cache, self._length = EncoderDecoderCache(DynamicCache(), DynamicCache()), 0

    def read(self, tokens: list[list[int]]) -> Tensor:
        """The prompt, and then one token at a time. Returns their states."""
        decoder, start = self._decoder, self._length
        self._length += len(tokens[0])
        hidden = decoder.embed_tokens(torch.tensor(tokens, device=self._frames.device))
        hidden = hidden + decoder.embed_positions.weight[start : self._length]
        for layer in decoder.layers:
            hidden = layer(hidden, None, self._frames, self._log_weights, self._cache)
        return decoder.layer_norm(hidden)

    def keep(self, clips: list[int]) -> None:
        self._frames, self._log_weights = self._frames[clips], self._log_weights[clips]
        self._cache.batch_select_indices(torch.tensor(clips, device=self._frames.device))


def _weights_digest(model: torch.nn.Module) -> str:
    digest = hashlib.sha256()
    for _, weight in sorted(model.named_parameters()):
        digest.update(weight.detach().numpy().data)
    return digest.hexdigest()[:12]
