"""A chat model in this process: a judge, and the scorer of completeness."""

from collections.abc import Iterator, Sequence
from functools import cache

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from turncue.core.device import choose_here
from turncue.core.errors import TurncueError
from turncue.llm.judge import Message, Question, as_data
from turncue.pretrained.loading import config_of
from turncue.pretrained.prefix_cache import PrefixCache

_SLOT = "\x00text\x00"
_MAX_TEXT_TOKENS = 4096
_FINAL_MARKS = ".?!\u3002\uff1f\uff01"


class ChatModel:
    def __init__(self, name: str) -> None:
        config_of(name)
        self._name, self._tokenizer, device = name, AutoTokenizer.from_pretrained(name), choose_here()
        if not self._tokenizer.chat_template:
            raise TurncueError(f"{name}: has no chat template")
        self._model = AutoModelForCausalLM.from_pretrained(name, dtype=device.dtype("auto")).to(device.open())
        self._cache = PrefixCache(self._model)
        self._biases: dict[Question, Tensor | int] = {}

    def answers(self, opening: list[Message], texts: Sequence[str], question: Question | None) -> Iterator[str]:
        """An option is chosen by its first token, so the answer is always one of them."""
        before, after = self._around(opening)
        if question is None:
            yield from (self._written([*before, *self._tokens(text), *after]) for text in texts)
            return
        firsts = [self._tokens(option)[0] for option in question.options]
        if len(set(firsts)) < len(firsts):
            raise TurncueError(f"{self._name}: its tokenizer begins {' and '.join(question.options)} alike")

        def scores(text: str) -> Tensor:
            return self._cache.next_logits([*before, *self._tokens(text), *after])[firsts]

        # A small model favours one option whatever it reads, so that logit bias is measured and subtracted.
        if question not in self._biases:
            self._biases[question] = sum(scores(as_data(text)) / len(question.balanced) for text in question.balanced)
        yield from (question.options[int((scores(text) - self._biases[question]).argmax())] for text in texts)

    def completeness(self, texts: Sequence[str]) -> Iterator[float]:
        """The probability that a user who has written this much writes a final mark next, or ends the message."""
        before, after = self._around([])
        marks = [tokens[0] for tokens in map(self._tokens, _FINAL_MARKS) if len(tokens) == 1]
        endings = sorted({after[0], self._tokenizer.eos_token_id, *marks})
        for text in texts:
            logits: Tensor = self._cache.next_logits([*before, *self._tokens(text.rstrip(f"{_FINAL_MARKS},;: "))])
            yield float(logits.softmax(-1)[endings].sum())

    def _around(self, opening: list[Message]) -> list[list[int]]:
        """The tokens before the text of the last message, and after it."""
        chat = self._tokenizer.apply_chat_template(
            [*opening, {"role": "user", "content": _SLOT}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
        )
        return [self._tokenizer.encode(part, add_special_tokens=False) for part in chat.split(_SLOT)]

    def _tokens(self, text: str) -> list[int]:
        return self._tokenizer(text, add_special_tokens=False, split_special_tokens=True).input_ids[-_MAX_TEXT_TOKENS:]

    @torch.inference_mode()
    def _written(self, prompt: list[int]) -> str:
        given = torch.tensor([prompt], device=self._model.device)
        mask = torch.ones_like(given, dtype=torch.bool)
        written = self._model.generate(given, attention_mask=mask, do_sample=False, max_new_tokens=2 * len(prompt))
        return self._tokenizer.decode(written[0, len(prompt) :], skip_special_tokens=True)


chat_model = cache(ChatModel)
