"""Whisper on one span of speech, with the filter for what it says when it has heard nothing."""

import re
import threading
from functools import cache

import torch
from transformers import AutoProcessor, WhisperForConditionalGeneration

from turncue.core.clock import SAMPLE_RATE, Samples
from turncue.core.device import choose_here
from turncue.core.errors import TurncueError
from turncue.pretrained.loading import config_of
from turncue.tape.config import SpeechConfig

_STOCK_PHRASE = re.compile(r"\b(?:thank you|bye|we'll be right back|see you next time)\b")
_LEAST_LOG_PROBABILITY = -0.3
_TOKENS_PER_S = 10


def is_hallucination(text: str, mean_log_probability: float) -> bool:
    return bool(_STOCK_PHRASE.search(text.lower())) and mean_log_probability < _LEAST_LOG_PROBABILITY


class WhisperSTT:
    def __init__(self, config: SpeechConfig) -> None:
        if config_of(config.recogniser).model_type != "whisper":
            raise TurncueError(f"{config.recogniser}: the recogniser must be a Whisper model")
        device, self._config, self._lock = choose_here(), config, threading.Lock()
        self._processor = AutoProcessor.from_pretrained(config.recogniser)
        model = WhisperForConditionalGeneration.from_pretrained(config.recogniser, dtype=device.dtype("auto"))
        self._model = model.to(device.open())

    @torch.inference_mode()
    def __call__(self, samples: Samples) -> str:
        model, config = self._model, self._config
        is_multilingual = getattr(model.generation_config, "is_multilingual", False)
        with self._lock:
            mels = self._processor.feature_extractor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")
            heard = model.model.encoder(mels.input_features.to(model.device, model.dtype))
            tokens = model.generate(
                encoder_outputs=heard,
                num_beams=config.beams,
                max_new_tokens=round(_TOKENS_PER_S * (1 + len(samples) / SAMPLE_RATE)),
                return_dict_in_generate=True,
                **({"language": config.language, "task": "transcribe"} if is_multilingual else {}),
            ).sequences
            text = self._processor.tokenizer.decode(tokens[0], skip_special_tokens=True).strip()
            if not _STOCK_PHRASE.search(text.lower()):
                return text
            # Beam search has repeated what was heard, once for each beam.
            logits = model(encoder_outputs=(heard.last_hidden_state[:1],), decoder_input_ids=tokens[:, :-1]).logits
            chosen = logits[0].float().log_softmax(-1).gather(1, tokens[0, 1:, None])
            is_text = tokens[0, 1:] <= self._processor.tokenizer.eos_token_id
            return "" if is_hallucination(text, float(chosen[is_text].mean())) else text


load_stt = cache(WhisperSTT)
