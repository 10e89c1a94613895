"""The tuned model: it decides greedily among legal transitions, and samples its clauses."""

import threading
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple, Protocol

import torch
from transformers import AutoModelForCausalLM, TopPLogitsWarper

from turncue.bundle import Ref, read_as, resolve
from turncue.core.device import DeviceName, choose_here
from turncue.pretrained.prefix_cache import PrefixCache
from turncue.tape.config import Perception, SpeechConfig
from turncue.tape.format.entries import ENDS_A_CLAUSE, Entry, Token
from turncue.tape.manifest import TapeManifest
from turncue.tape.vocabulary import Vocabulary

_MAX_CLAUSE_TOKENS = 100


class Clause(NamedTuple):
    text: str
    ended_by: Token


class DialoguePolicy(Protocol):
    room: int  # the most tape that it reads, in the units of `length`
    perception: Perception

    def length(self, tape: Sequence[Entry]) -> int: ...
    def decide(self, tape: Sequence[Entry], allowed: Sequence[Token]) -> Token: ...
    def clause(self, tape: Sequence[Entry]) -> Clause: ...


class TapeModel:
    """One copy of the weights, for any number of conversations."""

    def __init__(self, ref: Ref, device: DeviceName | None = None) -> None:
        self.folder = folder = resolve(ref)
        self.manifest, chosen = read_as(TapeManifest, folder), choose_here(device or "auto")
        self.vocabulary, self.lock = Vocabulary(str(folder), self.manifest.tape), threading.Lock()
        self.network = AutoModelForCausalLM.from_pretrained(folder, dtype=chosen.dtype("auto")).to(chosen.open())


class TapePolicy:
    """One conversation's view of the model. Its cache survives a rewrite of the tape, up to the first change."""

    def __init__(self, model: TapeModel, config: SpeechConfig, seed: int = 0) -> None:
        self._vocabulary, self._lock, self._config = model.vocabulary, model.lock, config
        self.cache, self._random = PrefixCache(model.network), torch.Generator().manual_seed(seed)
        self._clause_tokens = min(_MAX_CLAUSE_TOKENS, model.vocabulary.room // 4)
        self.room, self.perception = model.vocabulary.room - self._clause_tokens, model.manifest.tape.perception
        tokenizer = model.vocabulary.tokenizer
        self._not_text = torch.arange(model.network.get_output_embeddings().out_features) >= len(tokenizer)
        self._not_text[[*tokenizer.get_added_vocab().values(), model.vocabulary.end]] = True

    def length(self, tape: Sequence[Entry]) -> int:
        with self._lock:
            return sum(map(len, self._vocabulary.pieces(tape)))

    def decide(self, tape: Sequence[Entry], allowed: Sequence[Token]) -> Token:
        with self._lock:
            logits = self.cache.next_logits(self._context(tape))
        biases = {Token.YIELD: self._config.yield_bias}
        return max(allowed, key=lambda token: float(logits[self._vocabulary.transitions[token]]) + biases.get(token, 0))

    def clause(self, tape: Sequence[Entry]) -> Clause:
        endings = {self._vocabulary.transitions[token]: token for token in ENDS_A_CLAUSE}
        with self._lock:
            context, written, ended_by = self._context(tape), list[int](), Token.CONTINUE_SPEAKING
            while len(written) < self._clause_tokens:
                barred = self._not_text.clone()
                barred[list(endings)] = not written
                logits = self.cache.next_logits(context + written).masked_fill(barred, -torch.inf)
                if (chosen := self._sampled(logits) if written else int(logits.argmax())) in endings:
                    ended_by = endings[chosen]
                    break
                written.append(chosen)
            return Clause(self._vocabulary.tokenizer.decode(written).strip(), ended_by)

    def _sampled(self, logits: torch.Tensor) -> int:
        if not self._config.temperature:
            return int(logits.argmax())
        likely = TopPLogitsWarper(self._config.top_p)(None, logits[None] / self._config.temperature)
        return int(torch.multinomial(likely.softmax(-1), 1, generator=self._random))

    def _context(self, tape: Sequence[Entry]) -> list[int]:
        return self._vocabulary.prompt + list(chain(*self._vocabulary.pieces(tape)))[-self.room :]
