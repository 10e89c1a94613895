"""Text-to-speech voices behind one interface: Piper's, and Kokoro's."""

import json
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
import soxr
from huggingface_hub import hf_hub_download
from onnxruntime import InferenceSession
from piper import PiperConfig, PiperVoice, SynthesisConfig

from turncue.core.clock import SAMPLE_RATE, Samples
from turncue.core.errors import TurncueError
from turncue.core.runtime import onnx_session

Voice = Callable[[str, Random], Samples]

_PIPER_REPOSITORY = "rhasspy/piper-voices"
_KOKORO_REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
_KOKORO_RATE = 24_000
# Kokoro reads the phonemes of espeak, which Piper's voices bring with them.
_PHONEMISER_VOICE = "en_US-ljspeech-medium"


def _readable(text: str) -> str:
    """Piper drops punctuation that follows phonemes, and with it the intonation, so it goes inside their brackets."""
    return re.sub(r"\]\]([,.?!])", r"\1]]", text)


def engine_of(name: str) -> str:
    return "kokoro" if name.endswith(".bin") else "piper"


def load_voice(name: str) -> Voice:
    """`name` is a Piper voice such as en_US-john-medium, or the path of a Kokoro voice file (.bin)."""
    return _kokoro_voice(Path(name)) if engine_of(name) == "kokoro" else _piper_voice(name)


@cache
def _piper(name: str) -> PiperVoice:
    if name.count("-") != 2:
        raise TurncueError(f"{name}: neither a Piper voice such as en_US-john-medium nor a Kokoro .bin file")
    locale, speaker, quality = name.split("-")
    file = f"{locale.split('_')[0]}/{locale}/{speaker}/{quality}/{name}.onnx"
    config = json.loads(Path(hf_hub_download(_PIPER_REPOSITORY, f"{file}.json")).read_text("utf-8"))
    return PiperVoice(onnx_session(hf_hub_download(_PIPER_REPOSITORY, file)), PiperConfig.from_dict(config))


def _piper_voice(name: str) -> Voice:
    voice = _piper(name)

    def say(text: str, rng: Random) -> Samples:
        style = SynthesisConfig(
            speaker_id=rng.randrange(voice.config.num_speakers) if voice.config.num_speakers > 1 else None,
            length_scale=rng.uniform(0.8, 1.25),
            noise_scale=rng.uniform(0.5, 0.85),
            noise_w_scale=rng.uniform(0.6, 1.0),
            normalize_audio=False,
        )
        audio = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(_readable(text), style)])
        return soxr.resample(audio, voice.config.sample_rate, SAMPLE_RATE)

    return say


@cache
def _kokoro() -> tuple[InferenceSession, dict[str, int]]:
    tokenizer = json.loads(Path(hf_hub_download(_KOKORO_REPOSITORY, "tokenizer.json")).read_text("utf-8"))
    return onnx_session(hf_hub_download(_KOKORO_REPOSITORY, "onnx/model.onnx")), tokenizer["model"]["vocab"]


def _kokoro_voice(path: Path) -> Voice:
    if not path.is_file():
        raise TurncueError(f"{path}: no such file")
    styles_by_length = np.fromfile(path, np.float32).reshape(-1, 1, 256)
    session, vocabulary = _kokoro()

    def say(text: str, rng: Random) -> Samples:
        phonemes = " ".join("".join(sentence) for sentence in _piper(_PHONEMISER_VOICE).phonemize(_readable(text)))
        ids = [vocabulary[phoneme] for phoneme in phonemes if phoneme in vocabulary][: len(styles_by_length) - 1]
        speed = np.array([rng.uniform(0.9, 1.2)], np.float32)
        (audio,) = session.run(None, {"input_ids": [[0, *ids, 0]], "style": styles_by_length[len(ids)], "speed": speed})
        return soxr.resample(audio[0], _KOKORO_RATE, SAMPLE_RATE)

    return say
