"""Theorem 1 (Eq. 6)."""

import math

import mpmath
import pytest
import sympy
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from oracle_repro.models.noise import draw_noise
from tests.theory.cases import FALSE_ALARM, norm, powers_of_ten
from tests.theory.claims import Claim
from theory import DIMENSIONS
from theory.annulus import outside_bound, outside_probability, rate, typical_radii
from theory.prior import norm_p_value

THEOREM_1 = Claim(1, "Theorem 1: Gaussian noise concentrates near the sphere of radius √D")

epsilons = st.floats(1e-3, 0.999)
SAMPLES = 200


@THEOREM_1.support
@given(st.integers(1, 300), st.floats(0.01, 0.9))
def test_the_exact_probability_is_the_incomplete_gamma_functions(dimension, epsilon):
    half = mpmath.mpf(dimension) / 2
    inner = mpmath.gammainc(half, 0, half * (1 - epsilon) ** 2, regularized=True)
    outer = mpmath.gammainc(half, half * (1 + epsilon) ** 2, regularized=True)
    expected = float(inner + outer)
    assert outside_probability(dimension, epsilon) == pytest.approx(expected, rel=1e-9, abs=0)


@THEOREM_1.support
@given(powers_of_ten(0, 7).map(round), epsilons)
def test_a_bound_that_vanishes_with_d_dominates_it(dimension, epsilon):
    simple = 2 * math.exp(-dimension * epsilon**2 / 2)
    assert outside_probability(dimension, epsilon) <= outside_bound(dimension, epsilon) <= simple


@THEOREM_1.support
@given(epsilons, st.sampled_from([-1, 1]))
def test_the_rate_is_the_best_chernoff_exponent(epsilon, sign):
    t, r = sympy.Symbol("t"), sympy.Symbol("r", positive=True)
    exponent = t * r**2 + sympy.log(1 - 2 * t) / 2  # χ²'s generating function is (1 − 2t)^(−D/2)
    best = exponent.subs(t, (1 - r**-2) / 2)
    assert sympy.cancel(exponent.diff(t).subs(t, (1 - r**-2) / 2)) == 0
    assert rate(sign * epsilon) == pytest.approx(float(best.subs(r, 1 + sign * epsilon)), rel=1e-8)


@THEOREM_1.support
@given(st.integers(1, 100), st.floats(0.01, 0.9))
def test_the_bound_is_markovs_inequality_on_each_tail(dimension, epsilon):
    tails = [(r**2 * math.exp(1 - r**2)) ** (dimension / 2) for r in (1 - epsilon, 1 + epsilon)]
    assert outside_bound(dimension, epsilon) == pytest.approx(sum(tails), rel=1e-9, abs=0)


@THEOREM_1.support
@given(st.floats(0.01, 0.5))
def test_the_probability_falls_at_that_rate(epsilon):
    dimensions = [round(exponent / rate(epsilon)) for exponent in (6, 60, 600)]
    ratios = [-math.log(outside_probability(d, epsilon)) / (d * rate(epsilon)) for d in dimensions]
    assert 1 < ratios[2] < ratios[1] < ratios[0]
    assert ratios[2] < 1.01


def concentrates(z):
    """Two tests, so twice the false-alarm rate: the law of the norms, and Eq. 6's count."""
    dimension = z.shape[1]
    epsilon = dimension**-0.5  # leaves about a sixth outside, so that both errors would show
    outside = int(((norm(z) / math.sqrt(dimension) - 1).abs() >= epsilon).sum())
    count = stats.binomtest(outside, len(z), outside_probability(dimension, epsilon))
    return count.pvalue > FALSE_ALARM, norm_p_value(z) > FALSE_ALARM


@THEOREM_1.support
@pytest.mark.parametrize("model", DIMENSIONS)
def test_the_packages_noise_at_each_models_dimension(model):
    z, _ = draw_noise(range(SAMPLES), [DIMENSIONS[model]])
    assert concentrates(z) == (True, True)


@THEOREM_1.control
def test_noise_with_dependent_coordinates_does_not():
    z, _ = draw_noise(range(SAMPLES), [DIMENSIONS["sdxl-turbo"]])
    offset = torch.randn(SAMPLES, 1, generator=torch.Generator().manual_seed(SAMPLES))
    # Every coordinate is still exactly N(0, 1).
    assert concentrates(math.sqrt(0.8) * z + math.sqrt(0.2) * offset) == (False, False)


@THEOREM_1.support
@pytest.mark.parametrize("model", DIMENSIONS)
def test_the_annulus_is_thin_only_beside_its_radius(model):
    inner, outer = typical_radii(DIMENSIONS[model], 0.99)
    assert outer - inner == pytest.approx(2 * stats.norm.ppf(0.995) / math.sqrt(2), rel=1e-4)
    law = stats.chi2(DIMENSIONS[model])
    assert [law.cdf(inner**2), law.sf(outer**2)] == pytest.approx([0.005, 0.005])
