"""The overshoot threshold (Eq. 27–31)."""

import math

import numpy as np
import pytest
import sympy
import torch
from hypothesis import given
from hypothesis import strategies as st

from oracle_repro.methods.oracle.loop import value_and_gradient
from oracle_repro.methods.sphere import geodesic_step
from tests.theory.cases import MINI_PROMPTS, dot, gaussian, order, rayleigh, seeds
from tests.theory.claims import Claim
from theory.models import true_objective
from theory.overshoot import break_even, expand, second_order, threshold

EQ_31 = Claim(13, "Eq. 31: a step starts to lose at η = −2⟨g, u⟩ / uᵀHu")
ON_MINI = Claim(14, "Eq. 31 on mini-sdxl, at the initial noise")


def gain(objective, z, eta):
    value, g = value_and_gradient(objective, z)
    return objective(geodesic_step(z, g, eta)) - value


def remainder_order(objective, z, lemma_1, eta):
    terms = expand(objective, z)
    errors = [
        terms.value + gain(objective, z, t) - second_order(terms, t, lemma_1)
        for t in (eta, eta / 2)
    ]
    return order(errors).tolist()


def near_a_peak(distance, seed, device):
    """An axis in 16 dimensions, and a latent at this angle from it."""
    axis, across = torch.linalg.qr(gaussian(16, 2, seed=seed)).Q.T.to(device)
    return axis, 4 * (math.cos(distance) * axis + math.sin(distance) * across)[None]


@EQ_31.support
@given(seeds, st.integers(2, 12))
def test_the_hessian_vector_product_is_the_whole_hessians(device, seed, dimension):
    def objective(z):
        return (z * z.roll(1, -1)).sin().sum(-1) + z[:, 0]

    z = gaussian(2, dimension, seed=seed).to(device)
    terms, (_, g) = expand(objective, z), value_and_gradient(objective, z)
    u = geodesic_step(z, g, math.pi / 2)  # a quarter turn ends on u
    hessian = torch.autograd.functional.hessian(lambda z: objective(z).sum(), z)
    torch.testing.assert_close(terms.curvature, torch.einsum("bi,bibj,bj->b", u, hessian, u))
    torch.testing.assert_close(terms.slope, dot(g, u))


@EQ_31.support
@given(st.floats(0.005, 0.7), seeds)
def test_on_a_rayleigh_quotient_it_is_the_tangent_of_the_true_angle(device, distance, seed):
    axis, z = near_a_peak(distance, seed, device)
    objective, exact = rayleigh(axis.outer(axis)), 2 * distance  # as far past the peak as before it
    assert gain(objective, z, 0.999 * exact) > 0 > gain(objective, z, 1.001 * exact)
    assert threshold(expand(objective, z), lemma_1=True).item() == pytest.approx(math.tan(exact))


@EQ_31.support
def test_a_search_along_the_geodesic_finds_that_angle(device):
    axis, z = near_a_peak(0.102, 0, device)
    objective, angles = rayleigh(axis.outer(axis)), np.arange(0.01, 1, 0.01).tolist()
    _, g = value_and_gradient(objective, z)
    assert break_even(objective, z, g, angles).item() == pytest.approx(0.21)
    assert break_even(objective, z, g, angles[:20]).item() == math.inf


@EQ_31.needs("a small angle: it is a second-order estimate, and needs uᵀHu < 0")
@pytest.mark.parametrize("distance", [0.6, 1.0])
def test_far_from_the_peak_it_misses_the_overshoot(device, distance):
    axis, z = near_a_peak(distance, 0, device)
    objective, eta = rayleigh(axis.outer(axis)), 2.1 * distance
    terms = expand(objective, z)
    assert (terms.curvature < 0).item() == (distance < math.pi / 4)
    assert eta < threshold(terms, lemma_1=True)
    assert gain(objective, z, eta) < 0


@EQ_31.needs("Lemma 1; without it, uᵀHu must become uᵀHu − ⟨g, z⟩")
@given(st.floats(0.005, 0.7), seeds)
def test_a_linear_objective_overshoots_with_no_hessian_at_all(device, distance, seed):
    axis, z = near_a_peak(distance, seed, device)
    terms = expand(lambda z: z @ axis, z)
    assert gain(lambda z: z @ axis, z, 2.001 * distance) < 0
    assert threshold(terms, lemma_1=True).item() == math.inf
    assert threshold(terms, lemma_1=False).item() == pytest.approx(2 * math.tan(distance))


@EQ_31.support
@given(st.floats(0.1, 0.7), seeds)
def test_eq_30s_remainder_is_cubic(device, distance, seed):
    axis, z = near_a_peak(distance, seed, device)
    orders = remainder_order(rayleigh(axis.outer(axis)), z, lemma_1=True, eta=1e-3)
    assert orders == pytest.approx([3], abs=0.01)


@EQ_31.control
@pytest.mark.parametrize(("lemma_1", "expected"), [(True, 2), (False, 3)])
def test_without_lemma_1_it_is_quadratic_and_eq_29s_is_cubic(device, lemma_1, expected):
    axis, z = near_a_peak(0.5, 0, device)
    orders = remainder_order(lambda z: z @ axis, z, lemma_1, eta=1e-3)
    assert orders == pytest.approx([expected], abs=0.01)


@EQ_31.support
def test_symbolically():
    eta, slope, curvature, radial, zhz, zhu = sympy.symbols("eta slope curvature radial zhz zhu")
    move = sympy.Matrix([sympy.cos(eta) - 1, sympy.sin(eta)])  # γ(η) − z, in the basis z, u
    gradient, hessian = sympy.Matrix([radial, slope]), sympy.Matrix([[zhz, zhu], [zhu, curvature]])
    change = (gradient.dot(move) + move.dot(hessian * move) / 2).series(eta, 0, 3).removeO()
    assert sympy.expand(change - eta * slope - eta**2 * (curvature - radial) / 2) == 0  # Eq. 29
    assert set(sympy.solve(change.subs(radial, 0), eta)) == {0, -2 * slope / curvature}  # Eq. 31


@ON_MINI.support
def test_the_miniatures_remainder_is_cubic_for_a_tiny_step(mini_float64):
    with true_objective(mini_float64, MINI_PROMPTS[:6], seed=0) as (objective, z):
        orders = remainder_order(objective, z, lemma_1=False, eta=1e-5)
    assert np.median(orders) == pytest.approx(3, abs=0.05)


@ON_MINI.refuted("its objective is too rough: steps past the threshold can still gain")
def test_the_miniatures_threshold_against_a_search(mini_float64, record_property):
    with true_objective(mini_float64, MINI_PROMPTS[:24], seed=0) as (objective, z):
        predicted = threshold(expand(objective, z), lemma_1=True)
        _, g = value_and_gradient(objective, z)
        observed = break_even(objective, z, g, np.geomspace(1e-3, 1.5, 22).tolist())
        finite = predicted.isfinite()
        beyond = [
            geodesic_step(z[i], g[i], min(2 * t, 1.5)) for i, t in enumerate(predicted.tolist())
        ]
        still_gains = (objective(torch.stack(beyond)) > objective(z))[finite]
    close = (observed / predicted)[finite].log2().abs() < 1
    record_property(
        "measured",
        f"a threshold exists for {finite.sum()} of {len(z)} latents, "
        f"and is within a factor of 2 for {close.sum()}; {still_gains.sum()} gain at twice it",
    )
    assert still_gains.sum() > finite.sum() / 2
