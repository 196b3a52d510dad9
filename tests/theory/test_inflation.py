"""Theorems 2 and 3 (Eq. 7–10, 18, 19), on the package's two Euclidean steps."""

import math

import pytest
import sympy
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from oracle_repro.methods.oracle.loop import ascend, value_and_gradient
from oracle_repro.methods.sphere import euclidean_step, matched_euclidean_step
from tests.theory.cases import (
    MINI_PROMPTS,
    dot,
    gaussian,
    latents_and_gradients,
    norm,
    powers_of_ten,
    rayleigh,
    seeds,
)
from tests.theory.claims import Claim
from theory import DIMENSIONS
from theory.annulus import typical_radii
from theory.inflation import (
    growth_in_deviations,
    inflates,
    matched_growth,
    squared_norm_change,
    steps_to_leave,
)
from theory.models import true_objective

THEOREM_2 = Claim(8, "Theorem 2: a Euclidean step inflates the norm, for any objective")
THEOREM_3 = Claim(9, "Theorem 3: a Euclidean step inflates the norm, by Lemma 1")
LEAVES = Claim(10, "Theorem 2: inflation takes the latent out of the typical set")
ON_MINI = Claim(11, "Eq. 10 on the objective of mini-sdxl")

MASS = 0.99


def on_the_sphere(batch, dimension, seed=0):
    z = gaussian(batch, dimension, seed=seed)
    return math.sqrt(dimension) * z / norm(z)[:, None]


def invariant(z):
    """An objective that meets Lemma 1, cheap at any dimension."""
    return dot(z.roll(1, -1), z) / dot(z, z)


def grows(objective, z, eta):
    return (norm(ascend(objective, z, euclidean_step, eta, 1)[0]) > norm(z)).tolist()


@THEOREM_2.support
@given(latents_and_gradients(), powers_of_ten(-3, 3))
def test_the_identity_and_the_exact_condition(device, case, eta):
    z, g = (x.to(device) for x in case)
    change = norm(euclidean_step(z, g, eta)) ** 2 - norm(z) ** 2
    rounding = 1e-13 * (norm(z) + eta * norm(g)) ** 2
    assert ((change - squared_norm_change(z, g, eta)).abs() <= rounding).all()
    assume((change.abs() > rounding).all())
    assert torch.equal(change > 0, inflates(z, g, eta))


@THEOREM_2.support
@given(latents_and_gradients(st.floats(-0.999, -0.01)))
def test_the_condition_turns_exactly_at_eq_8(device, case):
    z, g = (x[:1].to(device) for x in case)
    boundary = (-2 * dot(z, g) / dot(g, g)).item()
    for factor, expected in [(0.999, False), (1.001, True)]:
        eta = factor * boundary
        assert inflates(z, g, eta).item() == expected
        assert (norm(euclidean_step(z, g, eta)) > norm(z)).item() == expected


@THEOREM_2.support
def test_symbolically():
    eta, gg = sympy.symbols("eta gg", positive=True)
    zz, zg = sympy.symbols("zz zg", real=True)
    after = sympy.Matrix([1, eta])  # z + ηg, in the basis z, g
    change = after.dot(sympy.Matrix([[zz, zg], [zg, gg]]) * after) - zz
    assert sympy.expand(change) == 2 * eta * zg + eta**2 * gg  # Eq. 7
    assert sympy.solve(change, zg) == [-eta * gg / 2]  # Eq. 8
    assert sympy.expand(change).subs(zg, 0).is_positive  # Eq. 19


@THEOREM_2.refuted("with ⟨z, g⟩ < −η|g|²/2 the norm shrinks, also in expectation")
@given(seeds, st.floats(1e-3, 0.5))
def test_drawing_z_towards_a_target_shrinks_it(device, seed, eta):
    z = on_the_sphere(8, 256, seed).to(device)
    target = on_the_sphere(1, 256, seed + 1).to(device)
    assert not any(grows(lambda z: -dot(z - target, z - target) / 2, z, eta))


@THEOREM_3.support
@given(seeds, st.integers(3, 48), powers_of_ten(-1, 2))
def test_a_scale_invariant_objective_always_inflates(device, seed, dimension, eta):
    matrix = gaussian(dimension, dimension, seed=seed + 1).to(device)
    assert all(grows(rayleigh(matrix), on_the_sphere(4, dimension, seed).to(device), eta))


@THEOREM_3.needs("Lemma 1, or at least ⟨z, g⟩ > −η|g|²/2")
def test_a_slight_radial_part_outweighs_a_small_step(device):
    z = on_the_sphere(8, 256).to(device)
    assert all(grows(invariant, z, 0.005))
    assert not any(grows(lambda z: invariant(z) - 1e-3 * dot(z, z).log(), z, 0.005))


@LEAVES.support
@given(seeds, st.floats(1e-3, 0.3), st.integers(0, 20))
def test_matched_steps_compound(device, seed, eta, steps):
    z = gaussian(2, 64, seed=seed).to(device)
    after, _ = ascend(invariant, z, matched_euclidean_step, eta, steps)
    assert (norm(after) / norm(z)).tolist() == pytest.approx([matched_growth(eta, steps)] * 2, 1e-9)


@LEAVES.support
@pytest.mark.parametrize(
    ("model", "eta"), [("sdxl", 0.005), *((model, 0.05) for model in DIMENSIONS)]
)
def test_they_leave_at_the_predicted_step(device, model, eta):
    dimension = DIMENSIONS[model]
    steps, (_, outer) = steps_to_leave(dimension, eta, MASS), typical_radii(dimension, MASS)
    z = on_the_sphere(1, dimension).to(device)
    inside, _ = ascend(invariant, z, matched_euclidean_step, eta, steps - 1)
    outside, _ = ascend(invariant, inside, matched_euclidean_step, eta, 1)
    assert norm(inside) <= outer < norm(outside)


@LEAVES.needs("steps as large as §5.3's η = 0.05; ten of §5.1's 0.005 stay well inside")
@pytest.mark.parametrize(("eta", "leaves"), [(0.005, False), (0.05, True)])
def test_ten_steps_at_the_papers_two_sizes(device, eta, leaves, record_property):
    dimension = DIMENSIONS["sdxl"]
    z = on_the_sphere(1, dimension).to(device)
    after, _ = ascend(invariant, z, matched_euclidean_step, eta, 10)
    deviations = (norm(after) - norm(z)).item() * math.sqrt(2)  # |z| has variance ½
    assert deviations == pytest.approx(growth_in_deviations(dimension, eta, 10), rel=1e-4)
    assert (norm(after) > typical_radii(dimension, MASS)[1]).item() == leaves
    record_property(
        "measured",
        f"SDXL's D, η = {eta}: 10 steps add {deviations:.2g} σ; "
        f"{steps_to_leave(dimension, eta, MASS)} leave the {MASS:.0%} annulus",
    )


@LEAVES.needs("a gradient that does not die away")
def test_raw_steps_can_converge_inside_it(device):
    z = on_the_sphere(1, 64).to(device)
    after, trace = ascend(lambda z: z[:, 0] ** 2 / dot(z, z), z, euclidean_step, eta=4.0, steps=300)
    assert trace[-1].item() == pytest.approx(1, abs=1e-9)  # the maximum, where the steps end
    assert norm(z) < norm(after) < typical_radii(64, MASS)[1]


@ON_MINI.measure
def test_the_miniatures_norm_under_straight_steps(mini_float64, record_property):
    with true_objective(mini_float64, MINI_PROMPTS[:24], seed=0) as (objective, z):
        _, g = value_and_gradient(objective, z)
        after, _ = ascend(objective, z, matched_euclidean_step, 0.005, 10)
    inflated = inflates(z, g, 0.005)
    assert torch.equal(inflated, norm(euclidean_step(z, g, 0.005)) > norm(z))
    deviations = (norm(after) - norm(z)).mean() * math.sqrt(2)
    orthogonal = growth_in_deviations(z.shape[1], 0.005, 10)
    record_property(
        "measured",
        f"η = 0.005: a raw step inflates {inflated.sum()} of {len(z)} latents; 10 matched steps "
        f"add {deviations:.2g} σ, orthogonal ones {orthogonal:.2g}",
    )
