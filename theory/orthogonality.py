"""Lemma 1: the gradient of a scale-invariant objective is orthogonal to its input."""

import torch
from torch import Tensor

from oracle_repro.methods.oracle.loop import Objective
from oracle_repro.methods.sphere import direction


def radial_cosine(z: Tensor, g: Tensor) -> Tensor:
    """Eq. 15 without its scale: the cosine of each latent with its gradient."""
    return (direction(z.flatten(1)) * direction(g.flatten(1))).sum(dim=-1)


def random_cosine(dimension: int) -> float:
    """The root mean square cosine of a random direction. Only far less than this is evidence."""
    return float(dimension**-0.5)


@torch.no_grad()
def scale_ratio(objective: Objective, z: Tensor, c: float) -> Tensor:
    """L(cz) / L(z), which Lemma 1 says is 1."""
    return objective(c * z) / objective(z)
