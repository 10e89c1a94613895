"""The source-aware calibrated loss, and the mixture of calls and chats that it is applied to."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from turncue.core.errors import TurncueError
from turncue.corpus.rules import first_match
from turncue.tape.config import TapeFormat, TapeSchedule
from turncue.tape.format.entries import Token
from turncue.tape.training.windows import Source, sources_in
from turncue.tape.vocabulary import Target, untuned
from turncue.training.objective import Batch, Example, Examples, Objective, Setup
from turncue.training.records import Folder

_LEAST_PRIOR, _LEAST_WEIGHT = 1e-9, 1e-3


def offsets(counts: np.ndarray, tau: float, transitions: Sequence[int], size: int) -> Tensor:
    """What is added to the logits where the target is a transition token."""
    added = torch.zeros(size)
    added[list(transitions)] = torch.tensor(tau * np.log(np.maximum(counts / counts.sum(), _LEAST_PRIOR))).float()
    return added


def logit_bias(alpha: float, transitions: Sequence[int], size: int) -> Tensor:
    """How far the weights alone would raise the transitions' logits in calls, and lower them in chats."""
    return torch.zeros(size).index_fill(0, torch.tensor(transitions), torch.tensor(alpha).logit(_LEAST_WEIGHT))


def weighted_losses(
    logits: Tensor, wanted: Tensor, is_transition: Tensor, is_call: Tensor, shifts: Tensor, alpha: float
) -> tuple[Tensor, Tensor]:
    """Each scored position's loss times its weight, and that weight. `shifts` is the offsets and the logit bias."""
    factors = torch.stack([is_transition.float(), torch.where(is_call, 1.0, -1.0)], 1)
    adjusted = torch.addmm(logits.float(), factors, shifts)
    weights = torch.where(is_transition == is_call, alpha, 1 - alpha)
    return weights * nn.functional.cross_entropy(adjusted, wanted, reduction="none"), weights


def scored_logits(model: Any, tokens: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The logits that predict each target, and which of the positions after the first they are for."""
    scored = targets[:, 1:] != Target.NONE
    hidden = model.base_model(tokens, use_cache=False).last_hidden_state
    return model.get_output_embeddings()(hidden[:, :-1][scored]), scored


class Mixture(Examples):
    def __init__(self, sources: Sequence[Source], counts: Sequence[int], size: int) -> None:
        rng, self.sources = np.random.default_rng(0), sources
        self._rows = [
            (number, int(row))
            for number, (source, count) in enumerate(zip(sources, counts, strict=True))
            for row in source.resampled(count, rng)
        ]
        self.lengths = np.full(len(self._rows), size)
        self.transitions = np.sum([one.transitions * n / len(one) for one, n in zip(sources, counts, strict=True)], 0)

    def make(self, index: int, rng: Generator) -> Example:
        number, row = self._rows[index]
        tokens, targets = torch.from_numpy(self.sources[number][row]).T
        is_call = torch.tensor([self.sources[number].origin == "call"])
        return {"tokens": tokens, "targets": targets, "source": torch.tensor([number]), "is_call": is_call}


def shares_of(sources: Sequence[Source], schedule: TapeSchedule) -> np.ndarray:
    """Of the mixture's tokens. If the data has only calls, or only chats, they take all."""
    shares = np.array([first_match(source.name, schedule.source_weights, 1.0) for source in sources], float)
    is_call = np.array([source.origin == "call" for source in sources], bool)
    for members, share in ((is_call, schedule.call_share), (~is_call, 1 - schedule.call_share)):
        shares[members] *= share / max(shares[members].sum(), _LEAST_PRIOR)
    if not shares.any():
        raise TurncueError("train.call_share and train.source_weights leave nothing to train on")
    return shares / shares.sum()


class SourceAwareLoss(Objective):
    def __init__(
        self, model: Any, transitions: Sequence[int], counts: np.ndarray, schedule: TapeSchedule, dev_sources: int
    ) -> None:
        super().__init__()
        self.model, self._schedule, self._dev_sources = model, schedule, dev_sources
        size = model.get_output_embeddings().out_features
        bias = logit_bias(schedule.alpha, transitions, size) if schedule.cancel_leaning else torch.zeros(size)
        # Not buffers, which would be rounded to the model's precision.
        self._shifts = torch.stack([offsets(counts, schedule.tau, transitions, size), bias])
        self._transitions = torch.tensor(transitions)

    def forward(self, batch: Batch) -> Tensor:
        logits, scored = scored_logits(self.model, batch["tokens"], batch["targets"])
        wanted, row = batch["tokens"][:, 1:][scored], scored.nonzero()[:, 0]
        is_transition, shifts = batch["targets"][:, 1:][scored] == Target.TRANSITION, self._shifts.to(logits.device)
        losses, weights = weighted_losses(
            logits, wanted, is_transition, batch["is_call"][row, 0], shifts, self._schedule.alpha
        )
        if self.training:
            # Their mean is the loss of the whole micro-batch.
            return losses.new_zeros(len(scored)).index_add(0, row, losses) * len(scored) / weights.sum().clamp(min=1e-9)
        source = nn.functional.one_hot(batch["source"][row, 0], self._dev_sources)
        each = wanted[:, None] == self._transitions.to(wanted.device)
        found = each & (logits.argmax(-1) == wanted)[:, None]
        tallies = torch.cat([source * losses[:, None], source * weights[:, None], found, each], dim=1)
        return tallies.new_zeros(len(scored), tallies.shape[1]).index_add(0, row, tallies)

    def summarise(self, means: np.ndarray) -> dict[str, float]:
        losses, weights, found, each = np.split(means, np.cumsum([self._dev_sources] * 2 + [len(Token)]))
        recall = found[each > 0] / each[each > 0]
        return {"dev_loss": np.mean(losses[weights > 0] / weights[weights > 0]), "transition_recall": recall.mean()}

    def may_be_best(self, scores: dict[str, float]) -> bool:
        return scores["transition_recall"] >= self._schedule.min_transition_recall


def tape_setup(base: str, form: TapeFormat, folder: Folder, listed: list[object], schedule: TapeSchedule) -> Setup:
    model, vocabulary = untuned(base, form)
    sources = sources_in(folder, listed, "train")
    shares = shares_of(sources, schedule)
    counts = np.minimum(shares * schedule.tokens / form.window, [schedule.max_repeats * len(one) for one in sources])
    train = Mixture(sources, np.ceil(counts).astype(int).tolist(), form.window)
    trained_on = {(source.name, source.origin) for source, share in zip(sources, shares, strict=True) if share}
    held = [source for source in sources_in(folder, listed, "dev") if (source.name, source.origin) in trained_on]
    dev = Mixture(held, [min(len(source), max(1, schedule.dev_examples // len(held))) for source in held], form.window)
    loss = SourceAwareLoss(model, list(vocabulary.transitions.values()), train.transitions, schedule, len(held))
    return Setup(loss, train, dev)
