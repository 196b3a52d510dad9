"""Eq. 14 and 22: steps along the sphere. Eq. 14 itself is the package's `geodesic_step`."""

import torch
from torch import Tensor

from oracle_repro.methods.sphere import direction, length, tangent


def drift_bound(steps: int, dtype: torch.dtype) -> float:
    """How far rounding may move the norm under Eq. 14, as a share of it.

    It is tested, not proved. It is linear in the steps, because cos η and sin η are rounded the
    same way in each, and on a short cycle so is everything else.
    """
    return (2 * steps + 8) * torch.finfo(dtype).eps


def exponential_angle(z: Tensor, g: Tensor, eta: float) -> Tensor:
    """The angle by which Eq. 22 turns. Eq. 14 turns by `eta` itself."""
    return eta * length(tangent(z, g)) / length(z)


def exponential_step(z: Tensor, g: Tensor, eta: float) -> Tensor:
    """Eq. 22: the exponential map of `eta` times the tangent gradient."""
    angle = exponential_angle(z, g, eta)
    return z * angle.cos() + length(z) * direction(tangent(z, g)) * angle.sin()
