"""Whisper on one span of speech, with the filter for what it says when it has heard nothing."""

import re
import threading
from collections.abc import Sequence
from functools import cache

import torch
from transformers import AutoProcessor, WhisperForConditionalGeneration
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from turncue.core.clauses import has_words
from turncue.core.clock import SAMPLE_RATE, Samples
from turncue.core.device import choose_here
from turncue.core.errors import TurncueError
from turncue.pretrained.loading import config_of
from turncue.pretrained.whisper import encode_thinned
from turncue.pretrained.whisper_teacher import Decoding
from turncue.tape.config import SpeechConfig

_STOCK_PHRASE = re.compile(r"\b(?:thank you|bye|we'll be right back|see you next time)\b")
_LEAST_LOG_PROBABILITY = -0.3
_TOKENS_PER_S = 10
_PADDING_STRIDE = 32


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

    @torch.inference_mode()
    def words_after(self, samples: Samples, said: Sequence[str]) -> list[str]:
        """Greedily, and without most of the padding to 30 s, so that it can run several times a second."""
        model, tokenizer = self._model, self._processor.tokenizer
        end, most = tokenizer.eos_token_id, round(_TOKENS_PER_S * (1 + len(samples) / SAMPLE_RATE))
        barred = [one for one in model.generation_config.suppress_tokens or [] if one < end]
        with self._lock:
            heard = encode_thinned(model.model.encoder, self._processor.feature_extractor, samples, _PADDING_STRIDE)
            known = tokenizer.encode("".join(f" {word}" for word in said), add_special_tokens=False)
            prompt = self._prompt(heard) + known
            decoding, tokens, scores = Decoding(model.model.decoder, *zip(heard, strict=True)), list[int](), []
            while end not in tokens[-1:]:
                if len(known) + len(tokens) >= most:  # it is repeating itself
                    return []
                logits = model.proj_out(decoding.read([tokens[-1:] or prompt])[0, -1])[: end + 1].float()
                logits[barred] = -torch.inf
                tokens.append(int(logits.argmax()))
                scores.append(float(logits.log_softmax(-1).max()))
            text = tokenizer.decode(tokens[:-1])
        if is_hallucination(text, sum(scores) / len(scores)):
            return []
        # What comes before the first space belongs to a word that has been given.
        return list(filter(has_words, (text.partition(" ")[2] if said else text).split()))

    def _prompt(self, heard: tuple[torch.Tensor, torch.Tensor]) -> list[int]:
        model, settings = self._model, self._model.generation_config
        start, spoken = settings.decoder_start_token_id, self._config.language
        if not getattr(settings, "is_multilingual", False):
            return [start, settings.no_timestamps_token_id]
        if spoken:
            if (language := settings.lang_to_id.get(f"<|{TO_LANGUAGE_CODE.get(spoken.lower(), spoken)}|>")) is None:
                raise TurncueError(f"{spoken}: {self._config.recogniser} knows no such language")
        else:
            logits = model.proj_out(Decoding(model.model.decoder, *zip(heard, strict=True)).read([[start]])[0, 0])
            language = max(settings.lang_to_id.values(), key=logits.__getitem__)
        return [start, language, settings.task_to_id["transcribe"], settings.no_timestamps_token_id]


load_stt = cache(WhisperSTT)
