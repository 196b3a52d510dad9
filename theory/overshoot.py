"""Eq. 27–31: how far one step can turn before it lowers the objective."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from oracle_repro.methods.oracle.loop import Objective
from oracle_repro.methods.sphere import direction, geodesic_step, length, tangent


@dataclass(frozen=True)
class Expansion:
    """The terms of Eq. 29, one value a sample. u is the unit tangent gradient times |z|."""

    value: Tensor  # L(z)
    slope: Tensor  # ⟨g, u⟩
    curvature: Tensor  # uᵀHu
    radial: Tensor  # ⟨g, z⟩, which Eq. 30 drops by Lemma 1

    def bend(self, lemma_1: bool) -> Tensor:
        """The second derivative along the geodesic: Eq. 30's with `lemma_1`, else Eq. 29's."""
        return self.curvature if lemma_1 else self.curvature - self.radial


def expand(objective: Objective, z: Tensor) -> Expansion:
    # The fused attention kernels have no second derivative.
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
        z = z.detach().requires_grad_()
        value = objective(z)
        (g,) = torch.autograd.grad(value.sum(), z, create_graph=True)
        u = (length(z) * direction(tangent(z, g))).detach()
        hessian_u = torch.zeros_like(z)
        if g.requires_grad:  # a linear objective's gradient is a constant
            (hessian_u,) = torch.autograd.grad(g, z, grad_outputs=u)
    terms = [(g * u).sum(dim=-1), (u * hessian_u).sum(dim=-1), (g * z).sum(dim=-1)]
    return Expansion(value.detach(), *(term.detach() for term in terms))


def second_order(terms: Expansion, eta: float, lemma_1: bool) -> Tensor:
    """The objective after one step: Eq. 30 with `lemma_1`, else Eq. 29."""
    return terms.value + eta * terms.slope + eta**2 / 2 * terms.bend(lemma_1)


def threshold(terms: Expansion, lemma_1: bool) -> Tensor:
    """Where that parabola is back at its start: Eq. 31 with `lemma_1`.

    Infinite if it opens upwards, where Eq. 31 as printed would be negative.
    """
    bend = terms.bend(lemma_1)
    return (-2 * terms.slope / bend).where(bend < 0, math.inf)


@torch.no_grad()
def break_even(objective: Objective, z: Tensor, g: Tensor, angles: list[float]) -> Tensor:
    """The first of the rising `angles` at which Eq. 14 loses objective; infinite if none does."""
    start = objective(z)
    found = torch.full_like(start, math.inf)
    for angle in reversed(angles):
        found[objective(geodesic_step(z, g, angle)) < start] = angle
    return found
