import torch
from torch import Tensor

HIDDEN = -1e9  # added to the score of a key that must not be seen


def attend(
    query: Tensor,
    keys: list[Tensor],
    values: list[Tensor],
    bias: Tensor,
    own: tuple[Tensor, Tensor] | None = None,
    softcap: float | None = None,
) -> Tensor:
    """Attention of an already scaled `query` (batch, heads, n, width) over blocks of keys, with grouped heads.

    `own` gives each query one more key and value that only it can see, scored in the last column of `bias`. Probes
    attend to themselves that way, so their cost is linear in their number.
    """
    batch, heads, count, width = query.shape
    groups = keys[0].shape[1]
    grouped = query.reshape(batch, groups, -1, width)
    scores = [grouped @ key.transpose(2, 3) for key in keys]
    if own is not None:
        own_key, own_value = (part.repeat(1, 1, heads // groups, 1) for part in own)
        scores.append((grouped * own_key).sum(-1, keepdim=True))
    joined = torch.cat(scores, dim=-1).reshape(batch, heads, count, -1)
    if softcap:
        joined = torch.tanh(joined / softcap) * softcap
    weights = (joined + bias).softmax(-1).reshape(batch, groups, -1, joined.shape[-1])
    blocks = weights.split([block.shape[-1] for block in scores], dim=-1)
    mixed = blocks[0] @ values[0]
    for block, value in zip(blocks[1:], values[1:], strict=False):
        mixed = mixed + block @ value
    if own is not None:
        mixed = mixed + blocks[-1] * own_value
    return mixed.reshape(batch, heads, count, -1).transpose(1, 2)
