"""Stage one: the adapter learns to make audio tokens from which the frozen LM can write the transcript."""

import copy
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from turncue.core.clock import STEP_S
from turncue.training.objective import Batch, Example, Examples, Objective
from turncue.turnfsm.data.store import SceneStore
from turncue.turnfsm.model.architecture import FRAMES_PER_STEP
from turncue.turnfsm.model.predictor import Predictor

_MAX_STEPS = 500
_STEPS_AFTER_SPEECH = 3
_PROMPT = "\n"


class Transcripts(Examples):
    def __init__(self, features: SceneStore, tokenizer: Any, languages: list[str]) -> None:
        self._features, self._tokenizer = features, tokenizer
        self._clips: list[tuple[int, slice]] = []
        self._texts: list[str] = []
        for scene, (turns, step_weights) in enumerate(features.outlines()):
            heard = np.flatnonzero(step_weights)
            for turn in turns:
                edges = [int(turn.start / STEP_S), int(turn.end / STEP_S) + _STEPS_AFTER_SPEECH]
                steps = slice(*heard.searchsorted(edges).tolist())
                wanted = not languages or (turn.language or "").split("-")[0] in languages
                if turn.text and wanted and 0 < steps.stop - steps.start <= _MAX_STEPS:
                    self._clips.append((scene, steps))
                    # Corpora in capitals would cost the LM several tokens a word.
                    self._texts.append(turn.text.capitalize() if turn.text.isupper() else turn.text)
        self.lengths = np.array([steps.stop - steps.start for _, steps in self._clips], int)

    def expect(self, indices: np.ndarray) -> None:
        self._features.expect(self._clips[index][0] for index in indices)

    def make(self, index: int, rng: Generator) -> Example:
        scene, steps = self._clips[index]
        audio = self._features.array(scene)[steps]
        prompt = self._tokenizer.encode(_PROMPT, add_special_tokens=False)
        text = self._tokenizer.encode(self._texts[index], add_special_tokens=False)
        tokens = torch.tensor(prompt + text + prompt)
        return {
            "features": torch.from_numpy(audio.reshape(FRAMES_PER_STEP * len(audio), -1).astype(np.float32)),
            "steps": torch.tensor([len(audio)]),
            "tokens": tokens,
            "scored": torch.arange(len(tokens)) >= len(prompt),
        }

    def shuffled(self) -> "Transcripts":
        """Each transcript with the audio of the clip next to it in length, so that length gives nothing away."""
        order = np.argsort(self.lengths, kind="stable")
        neighbour = dict(zip(order, np.roll(order, 1), strict=True))
        other = copy.copy(self)
        other._clips = [self._clips[neighbour[index]] for index in range(len(order))]
        return other


class Alignment(Objective):
    def __init__(self, predictor: Predictor, embeddings: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.predictor, self.embeddings, self.head = predictor, embeddings, head
        self.requires_grad_(False)
        predictor.adapter.requires_grad_(True)

    def forward(self, batch: Batch) -> Tensor:
        audio, tokens = self.predictor.adapter(self.cast(batch["features"])), batch["tokens"]
        text = self.embeddings(tokens[:, :-1])
        # Each row's text goes straight after its own audio, over the padding.
        places = (batch["steps"] + torch.arange(text.shape[1], device=text.device))[..., None].expand_as(text)
        sequence = torch.cat([audio, torch.zeros_like(text)], dim=1).scatter(1, places, text)
        hidden, scored = self.predictor.backbone.read(sequence).gather(1, places), batch["scored"][:, 1:]
        losses = nn.functional.cross_entropy(self.head(hidden[scored]).float(), tokens[:, 1:][scored], reduction="none")
        return losses.new_zeros(scored.shape).masked_scatter(scored, losses).sum(1) / scored.sum(1)

    def controls(self, examples: Examples) -> dict[str, Examples]:
        assert isinstance(examples, Transcripts)
        return {"shuffled_audio": examples.shuffled()}
