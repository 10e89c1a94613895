"""From a recipe's model settings to an architecture, and to the pretrained weights that fill it."""

import json
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, WhisperModel

from turncue.core.errors import TurncueError
from turncue.pretrained.loading import config_of
from turncue.turnfsm.model.architecture import MEL_BANDS, Architecture, EncoderShape
from turncue.turnfsm.model.backbone import check_supported
from turncue.turnfsm.model.config import BackboneConfig, EncoderConfig, ModelConfig


def encoder_shape(config: EncoderConfig) -> EncoderShape:
    teacher = config_of(config.teacher)
    if teacher.model_type != "whisper" or teacher.num_mel_bins != MEL_BANDS:
        raise TurncueError(
            f"{config.teacher}: the encoder's teacher must be a Whisper model with {MEL_BANDS} mel bands"
        )
    return EncoderShape(
        kind=config.kind,
        width=config.width or teacher.d_model,
        layers=config.layers or teacher.encoder_layers,
        heads=config.heads or teacher.encoder_attention_heads,
        feed_forward=config.feed_forward or teacher.encoder_ffn_dim,
        window_steps=config.window_steps,
        readouts=config.readouts,
        readout_width=teacher.d_model,
    )


def _cut(config: BackboneConfig, whole: Any) -> dict[str, Any]:
    """The settings that differ in an LM cut to its first layers."""
    if config.layers is None:
        return {}
    if config.layers > whole.num_hidden_layers:
        raise TurncueError(f"{config.name} has only {whole.num_hidden_layers} layers, not {config.layers}")
    kinds = getattr(whole, "layer_types", None)
    return {"num_hidden_layers": config.layers} | ({"layer_types": kinds[: config.layers]} if kinds else {})


def architecture_of(config: ModelConfig) -> Architecture:
    whole = config_of(config.backbone.name)
    settings = json.loads(whole.to_json_string(use_diff=False)) | _cut(config.backbone, whole)
    if config.backbone.feed_forward:
        settings["intermediate_size"] = min(config.backbone.feed_forward, whole.intermediate_size)
    for local in ("_name_or_path", "transformers_version", "dtype"):
        settings.pop(local, None)
    check_supported(AutoConfig.for_model(**settings), config.window_steps)
    return Architecture(
        encoder=encoder_shape(config.encoder),
        adapter_width=config.adapter_width,
        backbone=settings,
        states=config.states,
        window_steps=config.window_steps,
    )


def load_whisper_encoder(name: str) -> Any:
    return WhisperModel.from_pretrained(name, config=config_of(name), dtype=torch.float32).encoder


def load_language_model(config: BackboneConfig) -> Any:
    """In the precision that it is stored in, so that a large model is mapped rather than copied."""
    cut = _cut(config, config_of(config.name))
    model = AutoModelForCausalLM.from_pretrained(config.name, dtype="auto", **cut)
    if config.feed_forward:
        for layer in model.base_model.layers:
            _keep_strongest_units(layer.mlp, config)
    return model


def _keep_strongest_units(mlp: Any, config: BackboneConfig) -> None:
    if not hasattr(mlp, "gate_proj"):
        raise TurncueError(f"{config.name}: feed_forward can narrow only a Llama-style MLP")
    gate, up, down = mlp.gate_proj.weight, mlp.up_proj.weight, mlp.down_proj.weight
    strength = gate.float().norm(dim=1) * up.float().norm(dim=1) * down.float().norm(dim=0)
    kept = strength.argsort(descending=True)[: config.feed_forward].sort().values
    gate.data, up.data, down.data = gate.data[kept], up.data[kept], down.data[:, kept].contiguous()
