"""Running a `transformers` Whisper encoder on our features, and starting a causal encoder from its weights."""

from typing import Any

import torch
from torch import Tensor

from turncue.pretrained.whisper import whisper_layers
from turncue.turnfsm.model.encoder import BIAS_SCALE, StreamingEncoder


@torch.no_grad()
def start_from_whisper(encoder: StreamingEncoder, whisper: Any, sample_mels: Tensor) -> None:
    """Takes over its weights, and stands in for the absolute positions that a stream cannot have.

    Every frame gets the embedding of one position, and each head a bias by age that is its teacher's mean score at
    that distance. Without these, the copied layers compute little of what they did.
    """
    weights, window = encoder.state_dict(), 2 * encoder.shape.window_steps
    weights["front_end.position"] = whisper.embed_positions.weight[sample_mels.shape[1] // 4]
    for ours, convolution in (("first", whisper.conv1), ("second", whisper.conv2)):
        weights[f"front_end.{ours}.weight"] = convolution.weight.transpose(1, 2).flatten(1)
        weights[f"front_end.{ours}.bias"] = convolution.bias
    layers = zip(whisper.layers[: len(encoder.layers)], whisper_layers(whisper, sample_mels), strict=False)
    for index, (layer, inputs) in enumerate(layers):
        query, key, value = layer.self_attn.q_proj, layer.self_attn.k_proj, layer.self_attn.v_proj
        prefix = f"layers.{index}."
        weights[prefix + "attention.project.weight"] = torch.cat([query.weight, key.weight, value.weight])
        weights[prefix + "attention.project.bias"] = torch.cat([query.bias, 0 * value.bias, value.bias])
        weights[prefix + "attention.age_bias"] = _scores_by_age(layer, inputs, encoder.shape.heads, window) / BIAS_SCALE
        same = {
            "attention.norm.": layer.self_attn_layer_norm,
            "attention.output.": layer.self_attn.out_proj,
            "feed_forward.0.": layer.final_layer_norm,
            "feed_forward.1.": layer.fc1,
            "feed_forward.3.": layer.fc2,
        }
        for name, module in same.items():
            weights.update(module.state_dict(prefix=prefix + name))
    encoder.load_state_dict(weights)


def _scores_by_age(layer: Any, inputs: Tensor, heads: int, window: int) -> Tensor:
    normed, attention = layer.self_attn_layer_norm(inputs), layer.self_attn
    query, key = (
        part(normed).unflatten(-1, (heads, -1)).transpose(1, 2) for part in (attention.q_proj, attention.k_proj)
    )
    scores = (query @ key.transpose(2, 3)).mean(0) / query.shape[-1] ** 0.5
    distances = (min(2 * age, scores.shape[-1] - 1) for age in range(window))  # our frames are two of Whisper's
    by_age = torch.stack([scores.diagonal(-distance, 1, 2).mean(-1) for distance in distances])
    return by_age - by_age.amax(0)
