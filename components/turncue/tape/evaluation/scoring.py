"""Turn-taking F1 and response loss, with teacher forcing on held-out tapes."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from turncue.core.errors import TurncueError
from turncue.corpus.notices import Tell
from turncue.evaluation.metrics.intervals import estimate, resampling_weights
from turncue.tape.config import CallConfig, TapeEvaluation
from turncue.tape.data.dataset import make_tapes
from turncue.tape.data.punctuator import Punctuator
from turncue.tape.data.sources import find_parts
from turncue.tape.format.entries import Token
from turncue.tape.runtime.policy import TapeModel
from turncue.tape.training.sac import scored_logits
from turncue.tape.training.windows import Source, sources_in, write_rows
from turncue.tape.vocabulary import Target, Vocabulary

CLASSES = (*map(str, Token), "text")


def f1_by_token(confusion: np.ndarray) -> np.ndarray:
    """From counts by (..., target, prediction). A token that is neither wanted nor predicted scores 0."""
    found = np.diagonal(confusion, axis1=-2, axis2=-1)
    return (2 * found / np.maximum(1, confusion.sum(-1) + confusion.sum(-2)))[..., : len(Token)]


@torch.inference_mode()
def _tallies(model: Any, vocabulary: Vocabulary, source: Source, tokens: int) -> tuple[np.ndarray, np.ndarray]:
    """For each of a sample of rows: its confusion matrix, and the sum and count of its responses' losses."""
    classes = torch.full((model.get_output_embeddings().out_features,), len(Token))
    classes[list(vocabulary.transitions.values())] = torch.arange(len(Token))
    confusions, losses = [], []
    for index in source.resampled(min(len(source), -(-tokens // vocabulary.form.window)), np.random.default_rng(0)):
        row, targets = torch.from_numpy(source[index]).to(model.device).T[:, None]
        logits, scored = scored_logits(model, row, targets)
        wanted, is_text = row[:, 1:][scored], targets[:, 1:][scored] == Target.RESPONSE
        pairs = classes[wanted.cpu()] * len(CLASSES) + classes[logits.argmax(-1).cpu()]
        confusions.append(np.bincount(pairs, minlength=len(CLASSES) ** 2).reshape(len(CLASSES), -1))
        loss = nn.functional.cross_entropy(logits[is_text].float(), wanted[is_text], reduction="sum")
        losses.append((loss.item(), is_text.sum().item()))
    return np.array(confusions), np.array(losses)


def score(model: Any, vocabulary: Vocabulary, sources: Sequence[Source], config: TapeEvaluation) -> dict[str, Any]:
    """Each figure is the mean over sources: F1 over the calls, or over the chats if there are no calls."""
    f1: dict[str, list[np.ndarray]] = {"call": [], "chat": []}
    response_losses, by_source = [], {}
    for source in sources:
        limit = config.max_call_tokens if source.origin == "call" else config.max_chat_tokens
        confusions, losses = _tallies(model, vocabulary, source, limit)
        weights = resampling_weights(rows := len(losses))
        each = f1_by_token(np.tensordot(weights, confusions, 1))
        f1[source.origin].append(each.mean(-1))
        if source.origin == "chat":
            response_losses.append(weights @ losses[:, 0] / np.maximum(1, weights @ losses[:, 1]))
        by_source[f"{source.name} ({source.origin}s)"] = {
            "rows": rows,
            "f1": dict(zip(CLASSES, each[0].round(4).tolist(), strict=False)),
            "confusion": {
                wanted: dict(zip(CLASSES, counts, strict=True))
                for wanted, counts in zip(CLASSES, confusions.sum(0).tolist(), strict=True)
            },
        }
    figures = {"turn_taking_f1": f1["call"] or f1["chat"], "response_loss": response_losses}
    return {name: estimate(np.mean(each, 0)) for name, each in figures.items() if each} | {"sources": by_source}


def score_files(model: TapeModel, paths: Sequence[Path], tell: Tell) -> dict[str, Any]:
    """Every dialogue in them is taken to be held out. Calls are punctuated as in training, if by a learned model."""
    manifest, learned = model.manifest, Punctuator.found_in(model.folder)
    with tempfile.TemporaryDirectory(prefix="turncue-") as scratch:
        listed, rng = [], np.random.default_rng(0)
        for index, part in enumerate(find_parts(paths, tell=tell)):
            made = make_tapes(
                part, CallConfig(), manifest.speech, perception=manifest.tape.perception, punctuator=learned
            )
            for bad in made.bad:
                tell(bad)
            listed += write_rows(made.tapes, "test", model.vocabulary, rng, Path(scratch, str(index)))
        if not listed:
            raise TurncueError("no dialogue made a tape")
        return score(model.network, model.vocabulary, sources_in(Path(scratch), listed, "test"), TapeEvaluation())
