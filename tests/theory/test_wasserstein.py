"""Theorem 4 (Eq. 23–26)."""

import math

import mpmath
import numpy as np
import pytest
import sympy
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import optimize, special, stats

from oracle_repro.methods.sphere import direction, geodesic_step
from tests.theory.cases import gaussian, norm, powers_of_ten, seeds
from tests.theory.claims import Claim
from theory import DIMENSIONS
from theory.wasserstein import (
    SERIES_FROM,
    STIRLING,
    expansion,
    relative_distance,
    squared_distance,
)

THEOREM_4 = Claim(12, "Theorem 4: the uniform law on the sphere is close to the Gaussian in W₂")

dimensions = powers_of_ten(0, 9).map(round)


@mpmath.workdps(50)
def matches_mpmath(function, dimension):
    d = mpmath.mpf(dimension)
    exact = 2 * d - 2 * mpmath.sqrt(2 * d) * mpmath.gammaprod([(d + 1) / 2], [d / 2])
    return abs(function(dimension) / exact - 1) < 1e-9


@THEOREM_4.support
@given(dimensions)
@example(1)
@example(SERIES_FROM - 1)
@example(SERIES_FROM)
@example(10**9)
def test_the_closed_form_is_stable(dimension):
    assert matches_mpmath(squared_distance, dimension)


@THEOREM_4.support
def test_the_formula_as_printed_is_not():
    def printed(d):
        return 2 * d - 2 * math.sqrt(2 * d) * math.exp(
            special.gammaln((d + 1) / 2) - special.gammaln(d / 2)
        )

    assert matches_mpmath(printed, 10)
    assert not matches_mpmath(printed, DIMENSIONS["sd3.5-medium"])


@THEOREM_4.support
@pytest.mark.parametrize("dimension", [1, 2, 7, *DIMENSIONS.values()])
def test_it_is_the_integral_of_eq_23(dimension):
    radius = math.sqrt(dimension)
    cost = stats.chi(dimension).expect(
        lambda r: (r - radius) ** 2, lb=max(0, radius - 12), ub=radius + 12
    )
    assert squared_distance(dimension) == pytest.approx(cost, rel=1e-7)


@THEOREM_4.support
def test_symbolically_the_series_and_its_expansion():
    t = sympy.Symbol("t", positive=True)  # 1/D
    series = sum(sympy.nsimplify(c) * t ** (2 * k + 1) for k, c in enumerate(STIRLING))
    # Γ(x + 1) = xΓ(x) gives E|z|(D) · E|z|(D + 1) = D, which fixes every coefficient.
    recurrence = series + series.subs(t, t / (1 + t)) + sympy.log(1 + t) / 2
    assert recurrence.series(t, 0, 9).removeO() == 0
    assert sympy.exp(series).series(t, 0, 2).removeO() == 1 - t / 4  # Eq. 25
    distance = (2 / t * (1 - sympy.exp(series))).series(t, 0, 3).removeO()
    assert distance == sympy.Rational(1, 2) - t / 16 - 5 * t**2 / 64


@THEOREM_4.support
@given(powers_of_ten(1.5, 5).map(round))
def test_the_expansion_is_off_by_its_next_term(dimension):
    remainder = squared_distance(dimension) - expansion(dimension)
    assert remainder * dimension**2 == pytest.approx(-5 / 64, rel=0.02)


@THEOREM_4.support
@given(dimensions)
def test_the_distance_stays_near_0_707_and_vanishes_only_beside_the_norm(dimension):
    assert 0.4 < squared_distance(dimension) < 0.5
    assert (
        0.999
        < relative_distance(dimension) * math.sqrt(2 * dimension)
        < 1 + 0.2 / dimension + 1e-12
    )


def optimal_cost(a, b):
    """W₂² between two clouds of points, from a solver that knows nothing of spheres."""
    costs = torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist").square().numpy()
    return costs[optimize.linear_sum_assignment(costs)].mean()


@THEOREM_4.support
@given(seeds, st.integers(1, 32))
def test_no_matching_beats_the_radial_one(seed, dimension):
    z = gaussian(40, dimension, seed=seed)
    radial = (norm(z) - math.sqrt(dimension)).square().mean().item()
    assert optimal_cost(z, math.sqrt(dimension) * direction(z).flip(0)) == pytest.approx(radial)


def even_clouds(n=512):
    """Evenly spread points for N(0, I) in the plane, and apart from them for its circle."""
    plane = stats.norm.ppf(stats.qmc.Halton(2, scramble=False).random(n + 1)[1:])
    turns = 2 * np.pi * np.arange(n) / n
    return torch.tensor(plane), math.sqrt(2) * torch.tensor(np.c_[np.cos(turns), np.sin(turns)])


@THEOREM_4.support
def test_the_bound_is_tight():
    assert optimal_cost(*even_clouds()) == pytest.approx(squared_distance(2), rel=0.03)


@THEOREM_4.control
def test_it_says_nothing_of_a_law_that_eq_14_has_moved():
    plane, circle = even_clouds()
    moved = geodesic_step(circle, torch.tensor([[1.0, 0]]).expand_as(circle).double(), 0.5)
    assert optimal_cost(plane, moved) > 1.5 * squared_distance(2)
