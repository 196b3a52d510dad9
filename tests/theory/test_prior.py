"""§4.2.2: is the result of Eq. 14 still "a valid sample drawn from N(0, I)"?"""

import math

import pytest
import sympy
import torch
from scipy import stats

from oracle_repro import oracle_noise
from oracle_repro.methods.oracle.loop import ascend
from oracle_repro.methods.sphere import direction, geodesic_step
from oracle_repro.models.noise import draw_noise
from tests.theory.cases import FALSE_ALARM, MINI_PROMPTS, dot, gaussian
from tests.theory.claims import Claim
from theory import DIMENSIONS
from theory.prior import mean_p_value, mean_shift, norm_p_value, objective_p_value
from theory.wasserstein import squared_distance

PRIOR = Claim(15, "§4.2.2: the optimised latent is still a sample of N(0, I)")

DIMENSION, SAMPLES = DIMENSIONS["sdxl"], 64
ETA, STEPS = 0.005, 10  # §5.1


def passes(z):
    """Whether the norms look Gaussian, and whether the mean does."""
    return norm_p_value(z) > FALSE_ALARM, mean_p_value(z) > FALSE_ALARM


@pytest.fixture(scope="module")
def linear(device):
    """Gaussian noise, a direction, and the noise after the loop has climbed along it."""
    z = draw_noise(range(SAMPLES), [DIMENSION])[0].to(device)
    w = direction(gaussian(1, DIMENSION, seed=SAMPLES, dtype=torch.float32)).to(device)
    return z, w, ascend(lambda z: dot(z, w), z, geodesic_step, ETA, STEPS)[0]


@PRIOR.refuted("the norms keep their law, but the mean moves")
def test_the_norm_is_kept_and_the_distribution_is_not(linear):
    z, _, after = linear
    assert passes(z) == (True, True)
    assert passes(after) == (True, False)


@PRIOR.support
def test_the_mean_moves_as_predicted_and_far_past_theorem_4(linear, record_property):
    z, w, after = linear
    shift = dot(after - z, w).mean().item()
    record_property(
        "measured", f"a linear objective at SDXL's D: by {shift:.1f} standard deviations"
    )
    assert shift == pytest.approx(mean_shift(DIMENSION, ETA, STEPS), rel=0.005)
    # W₂ between two laws is at least the distance between their means.
    assert shift > 15 * math.sqrt(squared_distance(DIMENSION))


@PRIOR.support
def test_also_for_a_large_turn(linear):
    z, w, _ = linear
    after, _ = ascend(lambda z: dot(z, w), z[:16], geodesic_step, 0.25, 2)
    assert dot(after - math.cos(0.5) * z[:16], w).mean().item() == pytest.approx(
        mean_shift(DIMENSION, 0.25, 2), rel=0.01
    )


@PRIOR.control
def test_in_one_dimension_the_test_of_the_mean_is_the_z_test():
    assert mean_p_value(torch.ones(4, 1)) == pytest.approx(2 * stats.norm.sf(2))


@PRIOR.control
@pytest.mark.parametrize("angle", [ETA * STEPS, 1.0])
def test_a_random_rotation_passes_the_same_tests(linear, angle):
    z, _, _ = linear
    random = gaussian(*z.shape, seed=SAMPLES + 1, dtype=torch.float32).to(z.device)
    assert passes(geodesic_step(z, random, angle)) == (True, True)


@PRIOR.control
def test_the_test_of_norms_can_reject_too(linear):
    z, _, _ = linear
    assert passes(math.sqrt(DIMENSION) * direction(z)) == (False, True)


@PRIOR.control
@pytest.mark.parametrize(
    "test",
    [norm_p_value, mean_p_value, lambda z: objective_p_value(z[::2, 0], z[1::2, 0])],
    ids=["norm", "mean", "objective"],
)
def test_false_alarms_come_at_the_stated_rate(test):
    alarms = sum(test(z) < 0.2 for z in gaussian(300, 30, 8))
    assert stats.binomtest(alarms, 300, 0.2).pvalue > FALSE_ALARM


@PRIOR.support
def test_symbolically_every_sample_moves_the_same_way():
    radius, slope, eta = sympy.symbols("R m eta", positive=True)
    latitude, g = sympy.atan(slope), sympy.Matrix([0, 1])  # of a linear objective, in any plane
    z = radius * sympy.Matrix([sympy.cos(latitude), sympy.sin(latitude)])
    g_perp = sympy.simplify(g - z.dot(g) / z.dot(z) * z)  # Eq. 13
    after = z * sympy.cos(eta) + radius * g_perp / g_perp.norm() * sympy.sin(eta)  # Eq. 14
    assert sympy.simplify(after.dot(g) - radius * sympy.sin(latitude + eta).expand(trig=True)) == 0


@PRIOR.refuted("on mini-sdxl, the objective alone tells Oracle noise from Gaussian")
def test_on_the_miniature(mini, record_property):
    n = 100
    prompts = [MINI_PROMPTS[1]] * n

    def values(**start):
        return oracle_noise(mini, prompts, steps=0, measure_final=True, **start).final_objective

    noise = oracle_noise(mini, prompts, seed=0, measure_final=True)
    random = gaussian(n, 1024, seed=2 * n, dtype=torch.float32)
    rotated = geodesic_step(noise.initial.flatten(1), random, ETA * STEPS).view_as(noise.initial)
    others = values(seed=n)
    oracle = objective_p_value(noise.final_objective, others)
    chance = objective_p_value(values(latents=rotated), others)
    record_property("measured", f"mini-sdxl: p = {oracle:.0e}; for a random rotation, {chance:.2f}")
    assert oracle < FALSE_ALARM < chance
    assert norm_p_value(noise.latents.flatten(1)) > FALSE_ALARM
