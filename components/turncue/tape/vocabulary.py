"""Tapes as a language model's tokens."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from turncue.core.errors import TurncueError
from turncue.pretrained.loading import config_of
from turncue.tape.config import TapeFormat
from turncue.tape.format.entries import SILENCE_MARK, USER_MARK, Entry, Kind, Token

_LONG = {Token.FINISH: "[S.LISTEN.NATURAL]", Token.YIELD: "[S.LISTEN.INTERRUPT]"}
_MIN_TAPE_TOKENS = 64


class Target(IntEnum):
    NONE = 0
    TRANSITION = 1
    RESPONSE = 2


class Vocabulary:
    """A tokenizer with the tape's seven tokens, which it is given if it lacks them."""

    def __init__(self, name: str, form: TapeFormat) -> None:
        config_of(name)
        self.tokenizer, self.form = AutoTokenizer.from_pretrained(name), form
        spelled = {one.name.lower(): _LONG.get(one, str(one)) if form.spelling == "long" else str(one) for one in Token}
        spelled |= {"user": USER_MARK, "silence": SILENCE_MARK}
        known = self.tokenizer.get_vocab()
        self._pieces = {mark: self.texts([mark])[0] for mark in spelled.values() if mark not in known}
        self.tokenizer.add_tokens(list(self._pieces), special_tokens=True)
        *transitions, self.user, self.silence = self.tokenizer.convert_tokens_to_ids(list(spelled.values()))
        self.transitions: dict[str, int] = dict(zip(Token, transitions, strict=True))
        self.end: int = self.tokenizer.eos_token_id
        if not self.tokenizer.chat_template or self.end is None:
            raise TurncueError(f"{name}: a tape model starts from a chat model, with a chat template")
        text = form.prompt
        for placeholder, mark in spelled.items():
            text = text.replace(f"{{{placeholder}}}", mark)
        # An empty system turn keeps a template from adding its own.
        turns = [{"role": "system", "content": ""}, {"role": "user", "content": text}]
        chat = self.tokenizer.apply_chat_template(
            turns, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        self.prompt: list[int] = self.tokenizer.encode(chat, add_special_tokens=False)
        if self.room < _MIN_TAPE_TOKENS:
            raise TurncueError(f"a prompt of {len(self.prompt)} tokens leaves no room in a window of {form.window}")

    @property
    def room(self) -> int:
        """For tape, between the prompt and the end of a window."""
        return self.form.window - len(self.prompt) - 1

    def texts(self, texts: Sequence[str]) -> list[list[int]]:
        """Text stays text, even where it spells a token."""
        if not texts:
            return []
        return self.tokenizer(list(texts), add_special_tokens=False, split_special_tokens=True).input_ids

    def pieces(self, entries: Sequence[Entry]) -> list[list[int]]:
        """Each entry's tokens."""
        # After a space a word is the token that it is in running text, and seldom more than one.
        before = {Kind.USER: " " if self.form.perception == "word" else "", Kind.AGENT: ""}
        texts = iter(self.texts([before[kind] + text for kind, text in entries if kind in before]))
        pieces = []
        for kind, text in entries:
            if kind is Kind.TOKEN:
                pieces.append([self.transitions[text]])
            elif kind is Kind.SILENCE:
                pieces.append([self.user, self.silence])
            else:
                pieces.append([self.user, *next(texts)] if kind is Kind.USER else next(texts))
        return pieces

    def encode(self, entries: Sequence[Entry]) -> np.ndarray:
        """(tokens, 2): each token, and what kind of target it is."""
        pieces, targets = self.pieces(entries), {Kind.TOKEN: Target.TRANSITION, Kind.AGENT: Target.RESPONSE}
        kinds = np.repeat([targets.get(entry.kind, Target.NONE) for entry in entries], list(map(len, pieces)))
        return np.array([[one for piece in pieces for one in piece], kinds], np.int32).T

    @torch.no_grad()
    def extend(self, model: Any) -> Any:
        """Each new token starts, in both embeddings, at the mean of the pieces that used to spell it."""
        if len(self.tokenizer) > model.get_input_embeddings().num_embeddings:
            model.resize_token_embeddings(len(self.tokenizer), mean_resizing=False)
        for embeddings in (model.get_input_embeddings(), model.get_output_embeddings()):
            for mark, pieces in self._pieces.items():
                embeddings.weight[self.tokenizer.convert_tokens_to_ids(mark)] = embeddings.weight[pieces].mean(0)
        return model


def untuned(name: str, form: TapeFormat) -> tuple[Any, Vocabulary]:
    vocabulary = Vocabulary(name, form)
    return vocabulary.extend(AutoModelForCausalLM.from_pretrained(name, dtype="auto")), vocabulary
