"""Theorems 2 and 3: what a straight step does to the norm."""

import math

from scipy import stats
from torch import Tensor

from theory.annulus import typical_radii


def squared_norm_change(z: Tensor, g: Tensor, eta: float) -> Tensor:
    """Eq. 7 and 18: |z + ηg|² − |z|²."""
    return 2 * eta * (z * g).sum(dim=-1) + eta**2 * g.square().sum(dim=-1)


def inflates(z: Tensor, g: Tensor, eta: float) -> Tensor:
    """Exactly when the norm grows. Eq. 8 is the boundary, and the paper omits its far side."""
    return (z * g).sum(dim=-1) > -eta / 2 * g.square().sum(dim=-1)


def matched_growth(eta: float, steps: int) -> float:
    """Eq. 19 repeated: the factor on the norm of orthogonal steps as long as Eq. 14's arcs."""
    return math.exp(steps / 2 * math.log1p(eta**2))


def growth_in_deviations(dimension: int, eta: float, steps: int) -> float:
    """That growth from √D, in standard deviations of a Gaussian's norm."""
    return math.sqrt(dimension) * (matched_growth(eta, steps) - 1) / float(stats.chi.std(dimension))


def steps_to_leave(dimension: int, eta: float, mass: float) -> int:
    """The first such step from √D that ends outside the annulus that holds `mass`."""
    _, outer = typical_radii(dimension, mass)
    return math.floor(math.log(outer**2 / dimension) / math.log1p(eta**2)) + 1
