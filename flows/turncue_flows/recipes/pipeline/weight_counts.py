"""How many weights a recipe's model has, from its configuration alone."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from turncue.bundle import read_description
from turncue.turnfsm.manifest import TurnFSMManifest
from turncue_flows.recipes.recipe import BaseRecipe, HiThinkRecipe, Recipe, TapeRecipe


class Counts(NamedTuple):
    shipped: int
    by_stage: dict[str, tuple[int, int]]  # those that a training stage holds, and those that it trains
    pretrained: dict[str, int]  # by the model's name
    feature_width: int = 0


def counts_of(recipe: BaseRecipe, start_bundle: Path | None = None) -> Counts:
    import torch

    with torch.device("meta"):
        if isinstance(recipe, TapeRecipe):
            whole = _count([_language_model(recipe.model)])
            return Counts(whole, {"train": (whole, whole)}, {recipe.model: whole})
        if isinstance(recipe, HiThinkRecipe):
            return _of_hithink(recipe)
        assert isinstance(recipe, Recipe)
        return _of_turnfsm(recipe, start_bundle)


def _of_hithink(recipe: HiThinkRecipe) -> Counts:
    from turncue.hithink.networks import family_of
    from turncue.pretrained.loading import config_of

    family = family_of(name := recipe.model.name)
    model = family.MODEL(config_of(name))
    adapted = (layer for path, layer in model.named_modules() if re.fullmatch(family.LORA_TARGETS, path))
    whole, lora = _count([model]), recipe.model.lora_rank * sum(sum(layer.weight.shape) for layer in adapted)
    return Counts(whole, {"train": (whole + lora, lora)}, {name: whole})


def _of_turnfsm(recipe: Recipe, start_bundle: Path | None) -> Counts:
    from turncue.turnfsm.model.network import TurnFSM
    from turncue.turnfsm.model.pretrained import architecture_of

    if start_bundle:
        start = read_description(start_bundle)
        assert isinstance(start, TurnFSMManifest)
        architecture, pretrained, vocabulary = start.architecture, {}, 0
    else:
        architecture, lm = architecture_of(recipe.model), _language_model(recipe.model.backbone.name)
        pretrained = {recipe.model.backbone.name: _count([lm])}
        vocabulary = _count([lm.get_input_embeddings(), lm.get_output_embeddings()])
    model = TurnFSM(architecture)
    encoder, predictor, adapter = (_count([part]) for part in (model.encoder, model.predictor, model.predictor.adapter))
    by_stage = {
        "encoder": (encoder, encoder),
        "align": (predictor + vocabulary, adapter),
        "train": (predictor, predictor),
        "tune": (encoder + predictor, encoder + predictor),
    }
    return Counts(encoder + predictor, by_stage, pretrained, architecture.encoder.output_width)


def _language_model(name: str) -> Any:
    from transformers import AutoModelForCausalLM

    from turncue.pretrained.loading import config_of

    return AutoModelForCausalLM.from_config(config_of(name))


def _count(modules: Iterable[Any]) -> int:
    """Tied weights count once."""
    return sum(weight.numel() for weight in {weight for module in modules for weight in module.parameters()})
