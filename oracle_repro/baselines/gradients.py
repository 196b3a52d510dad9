"""Gradients that are too small for float16."""

import torch
from torch import Tensor


def gradient_of(value: Tensor, z: Tensor, dtype: torch.dtype) -> Tensor:
    """Through a network in `dtype`. In float16 the gradient of a mean underflows, so the value is
    scaled up, by the largest of a few factors that does not overflow."""
    factors = (2**12, 2**6, 1) if dtype == torch.float16 else (1,)
    for factor in factors:
        (gradient,) = torch.autograd.grad(
            value, z, value.new_tensor(factor), retain_graph=factor != 1
        )
        if gradient.isfinite().all():
            break
    return gradient / factor
