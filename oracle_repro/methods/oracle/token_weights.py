"""How much each token of a prompt matters (§4.1)."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from oracle_repro.models.text import Span

LIGHTEST, HEAVIEST = 0.5, 3.0  # §5.1


def cosine_distance(a: Tensor, b: Tensor) -> Tensor:
    """1 − cos, as half a squared chord, which does not cancel when the two are close."""
    return (functional.normalize(a, dim=-1) - functional.normalize(b, dim=-1)).square().sum(-1) / 2


def impact(embed: Callable[[Tensor], Tensor], ids: Tensor, valid: Tensor, pad_id: int) -> Tensor:
    """One encoder's term of Eq. 4: how far the prompt's embedding moves when a token is padded.

    `embed` maps rows of ids to one vector each. `ids`, `valid` and the result are (positions,).
    """
    lesions = torch.diag(valid)[valid]
    embeddings = embed(torch.cat([ids[None], ids.where(~lesions, pad_id)])).cpu()
    embeddings = embeddings.to(torch.promote_types(embeddings.dtype, torch.float32))
    scores = embeddings.new_zeros(len(ids))
    scores[valid] = cosine_distance(embeddings[:1], embeddings[1:])
    return scores


def to_weights(scores: Tensor, valid: Tensor) -> Tensor:
    """Eq. 5: each row's valid scores, mapped from their range to [0.5, 3]. Equal ones get 1.75."""
    low = scores.where(valid, torch.inf).amin(dim=-1, keepdim=True)
    high = scores.where(valid, -torch.inf).amax(dim=-1, keepdim=True)
    share = ((scores - low) / (high - low)).where(high != low, 0.5)
    return (LIGHTEST + (HEAVIEST - LIGHTEST) * share).where(valid, 0)


def carry_over(weights: Tensor, source: Sequence[Span], target: Sequence[Span]) -> Tensor:
    """Weights for another tokenizer: each token takes that of the source token with which it
    shares most characters, or 0 if there is none."""
    a, b = torch.tensor(target)[:, None], torch.tensor(source)[None]
    shared = torch.minimum(a[..., 1], b[..., 1]) - torch.maximum(a[..., 0], b[..., 0])
    most, index = shared.max(dim=1)
    return weights[index].where(most > 0, 0)
