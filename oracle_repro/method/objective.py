"""The attention that the noise pays to the prompt (§4.2.2).

Logits and attention are (batch, heads, image positions, keys), with the text keys last.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

LAYER_WEIGHTS = (1.0, 1.5, 2.0)  # α of the shallow, middle and deep tap


def guided_attention(conditional: Tensor, unconditional: Tensor | float, scale: float) -> Tensor:
    """Eq. 11: classifier-free guidance on the logits, then the softmax."""
    return (unconditional + scale * (conditional - unconditional)).softmax(dim=-1)


def weighted_attention(layers: Iterable[Tensor], token_weights: Tensor, sum_heads: bool) -> Tensor:
    """Eq. 12, one value a sample. The paper does not say how heads are combined."""
    terms = []
    for alpha, attention in zip(LAYER_WEIGHTS, layers, strict=True):
        per_head = attention[..., -token_weights.shape[1] :].sum(dim=2)
        per_token = per_head.sum(dim=1) if sum_heads else per_head.mean(dim=1)
        terms.append(alpha * (per_token * token_weights).sum(dim=1))
    return torch.stack(terms).sum(dim=0)
