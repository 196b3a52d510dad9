"""Theorem 1: Gaussian noise concentrates near the sphere of radius √D."""

import math

from scipy import stats


def outside_probability(dimension: int, epsilon: float) -> float:
    """Eq. 6 at a finite D: the chance that |z| / √D is at least `epsilon` away from 1."""
    law = stats.chi2(dimension)
    inner, outer = dimension * (1 - epsilon) ** 2, dimension * (1 + epsilon) ** 2
    return float(law.cdf(inner) + law.sf(outer))


def rate(offset: float) -> float:
    """The chance that |z| / √D lies beyond 1 + `offset` falls as exp(−D · rate)."""
    return offset + offset**2 / 2 - math.log1p(offset)


def outside_bound(dimension: int, epsilon: float) -> float:
    """Chernoff's bound on Eq. 6, one term for each tail. The outer tail is the heavier."""
    return math.exp(-dimension * rate(epsilon)) + math.exp(-dimension * rate(-epsilon))


def typical_radii(dimension: int, mass: float) -> tuple[float, float]:
    """The annulus that holds `mass` of the prior, with equal shares left on either side."""
    inner, outer = stats.chi.interval(mass, dimension)
    return float(inner), float(outer)
