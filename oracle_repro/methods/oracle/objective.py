"""The attention that the noise pays to the prompt (§4.2.2).

Logits and attention are (batch, heads, image positions, keys), with the text keys last. The first
two functions are the equations as written. The loop runs the fused form, which gives the same
value without ever holding an attention map.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

LAYER_WEIGHTS = (1.0, 1.5, 2.0)  # α of the shallow, middle and deep tap
MEAN_SHARE = 0.1  # of a subject's mean attention, beside its peak


def guided_attention(conditional: Tensor, unconditional: Tensor | float, scale: float) -> Tensor:
    """Eq. 11: classifier-free guidance on the logits, then the softmax."""
    return (unconditional + scale * (conditional - unconditional)).softmax(dim=-1)


def weighted_attention(layers: Iterable[Tensor], token_weights: Tensor, sum_heads: bool) -> Tensor:
    """Eq. 12, one value a sample. The paper does not say how heads are combined."""
    text = (attention[..., -token_weights.shape[1] :] for attention in layers)
    return total_attention(
        ((x @ token_weights.to(x)[:, None, :, None])[..., 0] for x in text), sum_heads
    )


def guided_factors(
    queries: Tensor, keys: Tensor, scale: float, branches: int
) -> tuple[Tensor, Tensor]:
    """Eq. 11's logits are (1 − s) qᵤ·kᵤ + s q·k, which is one product of vectors twice as long."""
    if branches == 1:  # the unconditional logits are 0, or s is 1
        return queries, scale * keys
    unconditional, conditional = keys.chunk(2)
    guided = torch.cat([(1 - scale) * unconditional, scale * conditional], dim=-1)
    return torch.cat(queries.chunk(2), dim=-1), guided


def with_bias(queries: Tensor, keys: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Factors whose product also has `bias`, of (batch, 1, 1, keys). Kernels like widths of 8."""
    columns = functional.pad(bias.mT.to(keys), (0, 7)).expand(*keys.shape[:3], -1)
    return functional.pad(queries, (0, 8), value=1), torch.cat([keys, columns], dim=-1)


def attend(queries: Tensor, keys: Tensor, columns: Tensor) -> Tensor:
    """Attention whose values are `columns` of (batch, text positions, C): for each head and image
    position, C weighted sums of Eq. 11. The fused kernel does this without holding the map."""
    (heads, count), (positions, wanted) = keys.shape[1:3], columns.shape[1:]
    width = max(keys.shape[-1], wanted)  # the kernels want all three equally wide
    if extra := width - keys.shape[-1]:
        queries, keys = (functional.pad(x, (0, extra)) for x in (queries, keys))
    # Image keys come first, and weigh nothing.
    values = functional.pad(columns.to(keys), (0, width - wanted, count - positions, 0))
    values = values[:, None].repeat(1, heads, 1, 1)
    return functional.scaled_dot_product_attention(queries, keys, values, scale=1.0)[..., :wanted]


def across_layers(terms: Iterable[Tensor]) -> Tensor:
    return torch.stack([a * term for a, term in zip(LAYER_WEIGHTS, terms, strict=True)]).sum(dim=0)


def total_attention(layers: Iterable[Tensor], sum_heads: bool) -> Tensor:
    """Eq. 12, from attention that is already summed over the weighted tokens."""
    totals = (paid.sum(dim=2) for paid in layers)
    return across_layers(x.sum(dim=1) if sum_heads else x.mean(dim=1) for x in totals)


def weakest_subject(layers: Iterable[Tensor]) -> Tensor:
    """The balanced objective, from what `attend` gives for a column a subject: the log of the
    lowest strength among them. The log keeps a faint one's gradient from underflowing."""
    maps = (paid.mean(dim=1) for paid in layers)
    # Under guidance a peak often saturates. The mean then still has a gradient.
    strengths = across_layers(x.amax(dim=1) + MEAN_SHARE * x.mean(dim=1) for x in maps)
    return strengths.amin(dim=1).clamp(min=torch.finfo(strengths.dtype).tiny).log()
