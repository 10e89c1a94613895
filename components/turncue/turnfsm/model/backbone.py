"""Any `transformers` causal LM with rotary positions, run under TurnFSM's mask.

The LM's own layers do the work. Only its attention function and its rotary angles are ours.
"""

import inspect
import math
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AutoConfig, AutoModel

from turncue.core.errors import TurncueError
from turncue.pretrained.memory import Memory
from turncue.turnfsm.model.attention import HIDDEN, attend

_ATTENTION = "turncue"
_FULL_CIRCLE = 2**32


@dataclass
class _Pass:
    memory: Memory
    bias: Tensor
    tokens: int
    window: int


def _first_order_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, turncue_pass: _Pass, **options: Any
) -> tuple[Tensor, None]:
    run, name = turncue_pass, f"backbone.{module.layer_idx}"
    keys = run.memory.with_ring(f"{name}.keys", key[:, :, : run.tokens], run.window)
    values = run.memory.with_ring(f"{name}.values", value[:, :, : run.tokens], run.window)
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    return attend(query * scale, keys, values, run.bias, (key, value), options.get("softcap")), None


class ExactRotary(nn.Module):
    """The LM's rotary angles in fixed point. In float32 they drift after minutes; these stay exact for years."""

    speeds: Tensor

    def __init__(self, original: Any, config: Any) -> None:
        super().__init__()
        by_layer = "layer_type" in inspect.signature(original.forward).parameters
        self.layer_types = sorted(set(config.layer_types)) if by_layer else [None]
        with torch.device("cpu"):
            # Asking a fresh copy about position 1 reveals the frequencies in whatever layout this LM uses.
            rotary, one = type(original)(config), torch.ones(1, 1)
            answers = [rotary(one, one.long(), *([kind] if kind else [])) for kind in self.layer_types]
            cos, sin = (torch.cat(part)[:, 0].double() for part in zip(*answers, strict=True))
        self.scales = torch.hypot(cos, sin)[:, 0].tolist()
        speeds = (torch.atan2(sin, cos) / (2 * math.pi) * _FULL_CIRCLE).round().long()
        self.register_buffer("speeds", speeds, persistent=False)

    def forward(self, hidden: Tensor, position_ids: Tensor, layer_type: str | None = None) -> tuple[Tensor, Tensor]:
        index = self.layer_types.index(layer_type)
        angles = (position_ids[..., None] * self.speeds[index] % _FULL_CIRCLE).float() * (2 * math.pi / _FULL_CIRCLE)
        scale = self.scales[index]
        return (angles.cos() * scale).to(hidden.dtype), (angles.sin() * scale).to(hidden.dtype)


def check_supported(config: Any, window: int) -> None:
    kinds = set(getattr(config, "layer_types", None) or [])
    if not getattr(config, "rope_parameters", None):
        raise TurncueError(f"a {config.model_type} model cannot be the backbone: it has no rotary positions")
    if other := kinds - {"full_attention", "sliding_attention"}:
        raise TurncueError(f"a {config.model_type} model cannot be the backbone: it has {min(other)} layers")
    if (own_window := getattr(config, "sliding_window", None)) and own_window <= window:
        raise TurncueError(f"window_steps must be below this backbone's own sliding window of {own_window}")


class Backbone(nn.Module):
    """The LM's layers without its text embeddings or its head."""

    def __init__(self, settings: dict[str, Any], window: int, language_model: Any = None) -> None:
        super().__init__()
        no_vocabulary = {"vocab_size": 1, "pad_token_id": None, "bos_token_id": None, "eos_token_id": None}
        config = AutoConfig.for_model(**settings | no_vocabulary)
        check_supported(config, window)
        AttentionInterface.register(_ATTENTION, _first_order_attention)
        # Weights that are about to be replaced need no memory.
        with nullcontext() if language_model is None else torch.device("meta"):
            self.lm = AutoModel.from_config(config, attn_implementation=_ATTENTION, dtype=torch.float32)
        self.lm.set_input_embeddings(None)
        self.lm.rotary_emb = ExactRotary(self.lm.rotary_emb, config)
        self.window, self.width = window, config.hidden_size
        if language_model is not None:
            weights = language_model.base_model.state_dict()
            self.lm.load_state_dict({name: weights[name] for name in self.lm.state_dict()}, assign=True)

    def forward(
        self, tokens: Tensor, probes: Tensor, probe_steps: Tensor, memory: Memory, window: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """The last hidden states of `tokens` and of `probes`.

        A token sees the last `window` tokens. A probe sees what the token at its step sees, and itself, and takes
        the position after that token's.
        """
        window, (batch, count, _) = window or self.window, tokens.shape
        token_steps = torch.arange(count, device=tokens.device).expand(batch, count)
        seen = memory.ages(torch.cat([token_steps, probe_steps], dim=1), count, window) < window
        is_probe = torch.arange(seen.shape[1], device=tokens.device) >= count
        seen = torch.cat([seen, is_probe[None, :, None].expand(batch, -1, 1)], dim=-1)
        hidden = self.lm(
            inputs_embeds=torch.cat([tokens, probes], dim=1),
            position_ids=torch.cat([token_steps, probe_steps + 1], dim=1) + memory.position[:, None],
            use_cache=False,
            turncue_pass=_Pass(memory, torch.where(seen, 0.0, HIDDEN)[:, None].to(tokens.dtype), count, window),
        ).last_hidden_state
        return hidden[:, :count], hidden[:, count:]

    def read(self, tokens: Tensor) -> Tensor:
        """The LM as it was pretrained: plain causal attention over the whole sequence."""
        no_steps = tokens.new_zeros(len(tokens), 0, dtype=torch.long)
        return self(tokens, tokens[:, :0], no_steps, Memory.empty(tokens), window=tokens.shape[1])[0]
