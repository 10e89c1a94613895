"""Builds each stage's objective and examples from what the stages before it left."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import nn
from transformers import AutoTokenizer

from turncue.core.errors import TurncueError
from turncue.pretrained.loading import load_trained
from turncue.training.objective import Setup, collate
from turncue.training.records import Folder
from turncue.turnfsm.config import AlignConfig, DistilConfig, StateConfig
from turncue.turnfsm.data.store import SceneStore
from turncue.turnfsm.model import pretrained
from turncue.turnfsm.model.ablations import predictor_for
from turncue.turnfsm.model.config import ModelConfig
from turncue.turnfsm.model.encoder import StreamingEncoder
from turncue.turnfsm.model.from_whisper import start_from_whisper
from turncue.turnfsm.model.network import TurnFSM
from turncue.turnfsm.model.predictor import Predictor
from turncue.turnfsm.objectives.align import Alignment, Transcripts
from turncue.turnfsm.objectives.distil import Crops, Distillation
from turncue.turnfsm.objectives.end_to_end import EndToEnd, ProbedAudio
from turncue.turnfsm.objectives.state_prediction import ProbedScenes, StatePrediction
from turncue.turnfsm.weights import load_model

_STANDARDISING_CROPS = 16


@dataclass(frozen=True)
class Lineage:
    """Where a model's weights come from: a bundle or pretrained models, then each finished stage in turn."""

    config: ModelConfig
    bundle: Path | None
    trained: tuple[Path, ...]
    last_share: float = 1  # below 1, the last stage's weights are averaged with those that it started from

    @property
    def files(self) -> list[Path]:
        return [*([self.bundle] if self.bundle else []), *self.trained]

    def encoder(self) -> StreamingEncoder:
        if self.bundle:
            encoder = load_model(self.bundle).encoder
        else:
            encoder = StreamingEncoder(pretrained.encoder_shape(self.config.encoder))
        self._apply(encoder, "encoder.")
        return encoder

    def predictor(self) -> Predictor:
        if self.bundle:
            predictor = load_model(self.bundle).predictor
        else:
            architecture = pretrained.architecture_of(self.config)
            predictor = predictor_for(architecture, pretrained.load_language_model(self.config.backbone))
        self._apply(predictor, "predictor.")
        return predictor

    def model(self) -> TurnFSM:
        architecture = load_model(self.bundle).architecture if self.bundle else pretrained.architecture_of(self.config)
        return TurnFSM(architecture, self.encoder(), self.predictor()).float().eval()

    def _apply(self, module: nn.Module, prefix: str) -> None:
        for file in self.trained:
            is_mixed = file == self.trained[-1] and self.last_share < 1
            before = module.state_dict() if is_mixed else {}  # holding them would double a large model's memory
            load_trained(module, file, prefix, assign=True)
            if is_mixed:
                for name, weight in module.state_dict().items():
                    weight.lerp_(before[name].to(weight), 1 - self.last_share)


def distillation(lineage: Lineage, scenes: Folder, config: DistilConfig) -> Setup:
    encoder, teacher = lineage.encoder(), pretrained.load_whisper_encoder(lineage.config.encoder.teacher)
    train, dev = (Crops(SceneStore.of(scenes, split), config) for split in ("train", "dev"))
    rng = np.random.default_rng(0)
    sample = collate([train.make(index, rng) for index in rng.integers(len(train.lengths), size=_STANDARDISING_CROPS)])
    if encoder.shape.kind == "whisper":
        start_from_whisper(encoder, teacher, sample["mels"])
    return Setup(Distillation(encoder, teacher, sample["mels"], config.cue_weight), train, dev)


def alignment(lineage: Lineage, features: Folder, config: AlignConfig) -> Setup:
    tokenizer = AutoTokenizer.from_pretrained(lineage.config.backbone.name)
    train, dev = (
        Transcripts(SceneStore.of(features, split), tokenizer, config.languages) for split in ("train", "dev")
    )
    if not len(train.lengths):
        raise TurncueError("no training row has text, one of align.languages, and under 40 s of speech")
    lm = pretrained.load_language_model(lineage.config.backbone)
    predictor = Predictor(pretrained.architecture_of(lineage.config), lm)
    return Setup(Alignment(predictor, lm.get_input_embeddings(), lm.get_output_embeddings()), train, dev)


def state_prediction(lineage: Lineage, features: Folder, config: StateConfig) -> Setup:
    train = ProbedScenes(SceneStore.of(features, "train"), config, config.feature_dropout)
    dev = ProbedScenes(SceneStore.of(features, "dev"), config, 0)
    return Setup(StatePrediction(lineage.predictor()), train, dev)


def end_to_end(lineage: Lineage, scenes: Folder, config: StateConfig) -> Setup:
    encoder = lineage.encoder()
    train = ProbedAudio(SceneStore.of(scenes, "train"), config, config.feature_dropout, encoder.shape.output_width)
    dev = ProbedAudio(SceneStore.of(scenes, "dev"), config, 0, encoder.shape.output_width)
    return Setup(EndToEnd(encoder, lineage.predictor()), train, dev)
