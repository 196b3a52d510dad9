"""The one loop: gradient ascent on any objective, with any update."""

from collections.abc import Callable

import torch
from torch import Tensor

from oracle_repro.errors import NonFiniteGradientError
from oracle_repro.method.sphere import Update

Objective = Callable[[Tensor], Tensor]  # a batch of latents to one value each


def value_and_gradient(objective: Objective, z: Tensor) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        z = z.detach().requires_grad_()
        value = objective(z)
        # Samples do not interact, so the gradient of the sum is each one's own gradient.
        (gradient,) = torch.autograd.grad(value.sum(), z)
    return value.detach(), gradient


def ascend(
    objective: Objective, z: Tensor, update: Update, eta: float, steps: int
) -> tuple[Tensor, Tensor]:
    """The last latent, and the objective at the start of each iteration as (steps, batch)."""
    trace = z.new_empty(steps, len(z))
    for step in range(steps):
        value, gradient = value_and_gradient(objective, z)
        z = update(z.flatten(1), gradient.flatten(1), eta).reshape(z.shape)
        for name, x in [("objective", value), ("gradient", gradient), ("updated latent", z)]:
            if not x.isfinite().all():
                raise NonFiniteGradientError(f"The {name} is not finite at iteration {step + 1}")
        trace[step] = value
    return z, trace
