"""Calls that have audio: training then sees the user as the deployed STT hears them."""

from functools import cache
from typing import Any

import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer

from turncue.audio.files import mono
from turncue.core.errors import TurncueError
from turncue.corpus.notices import errors_about
from turncue.evaluation.metrics.word_errors import word_error_rate
from turncue.pretrained.loading import config_of
from turncue.tape.config import Perception, SpeechConfig
from turncue.tape.data.channels import read_channels
from turncue.tape.data.dialogues import Call, chunks_of
from turncue.tape.format.events import Chunk
from turncue.tape.runtime.readers import heard_spans, load_reader

_WORDS_AT_ONCE = 150


def heard_sides(
    call: Call, max_word_error_rate: float, speech: SpeechConfig, perception: Perception
) -> dict[str, list[Chunk]]:
    heard = {}
    recordings = {path: read_channels(path) for path in dict.fromkeys(path for path, _ in call.audio.values())}
    for side, (path, channel) in call.audio.items():
        with errors_about(path):
            samples = mono(recordings[path], channel)
        # The agent's side is heard only to be checked, which costs less a span at a time.
        reader = load_reader(speech, perception if side == call.roles()[0] else "pause")
        heard[side] = chunks_of(heard_spans(samples, reader))
        reference, recognised = (" ".join(str(c.text) for c in chunks) for chunks in (call.sides[side], heard[side]))
        if (rate := word_error_rate([reference], [recognised])) > max_word_error_rate:
            raise TurncueError(
                f"side {side}, on channel {channel}, is recognised with a word error rate of {rate:.2f}, "
                f"and calls.max_word_error_rate is {max_word_error_rate:g}"
            )
    return heard


@cache
def _punctuator(name: str) -> tuple[Any, Any]:
    model = AutoModelForTokenClassification.from_pretrained(name, config=config_of(name))
    return AutoTokenizer.from_pretrained(name), model.eval()


@torch.inference_mode()
def full_stop_marks(words: list[str], name: str) -> list[str]:
    """The mark that follows each word."""
    tokenizer, model = _punctuator(name)
    marks = [""] * len(words)
    for first in range(0, len(words), _WORDS_AT_ONCE):
        part = words[first : first + _WORDS_AT_ONCE]
        encoded = tokenizer(part, is_split_into_words=True, truncation=True, return_tensors="pt")
        for word, label in zip(encoded.word_ids(), model(**encoded).logits[0].argmax(-1).tolist(), strict=True):
            if word is not None:
                marks[first + word] = mark if (mark := model.config.id2label[label]) in ".,?:" else ""
    return marks
