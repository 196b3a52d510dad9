"""The adaptive schedule, on objectives whose maximum is known."""

import math

import pytest
import torch

from oracle_repro import NonFiniteGradientError
from oracle_repro.methods.oracle.loop import ascend, climb
from oracle_repro.methods.oracle.schedules import Adaptive
from oracle_repro.methods.sphere import angle_between, geodesic_step, within_angle


def noise(seed, count=6):
    return torch.randn(count, 50, generator=torch.Generator().manual_seed(seed)).double()


def towards(target):
    return lambda rows, z: (z * target[rows]).sum(dim=1)


def rough(rows, z):
    return (40 * z * z.roll(1, -1)).sin().sum(dim=1)


def test_a_point_beyond_the_limit_comes_back_along_its_geodesic():
    z, g = noise(0, 2), noise(1, 2)
    turned = geodesic_step(z, g, torch.tensor([[0.1], [1.4]]).double())
    inside = within_angle(turned, z, 0.3)
    assert torch.equal(inside[0], turned[0])
    torch.testing.assert_close(inside[1], geodesic_step(z, g, 0.3)[1])


@pytest.mark.parametrize("eta", [0.001, 0.05, 1.5])
@pytest.mark.parametrize("max_angle", [0.02, 0.7, math.pi / 2])
def test_it_never_loses_keeps_the_norm_and_stays_within_its_angle(eta, max_angle):
    z = noise(2)
    ascent = climb(rough, Adaptive(z, eta, max_angle), 12)
    assert (torch.cat([ascent.trace, ascent.final[None]]).diff(dim=0) >= 0).all()
    assert (ascent.final > ascent.trace[0]).all()
    assert torch.equal(ascent.trace[0], rough(None, z))
    torch.testing.assert_close(ascent.final, rough(None, ascent.z))
    torch.testing.assert_close(ascent.z.norm(dim=1), z.norm(dim=1))
    assert (angle_between(ascent.z, z) <= max_angle + 1e-12).all()


def test_it_finds_a_near_peak_from_a_step_that_makes_the_fixed_schedule_lose():
    z = noise(3)
    target = geodesic_step(z, noise(4), 0.1)
    fixed, _ = ascend(lambda z: (z * target).sum(dim=1), z, geodesic_step, 0.5, 9)
    assert (angle_between(fixed, target) > 0.3).all()
    assert (angle_between(climb(towards(target), Adaptive(z, 0.5, 1), 9).z, target) < 0.02).all()


def test_a_tiny_first_step_grows_until_the_limit_and_there_it_stops():
    z, target = noise(5), noise(6)
    ascent = climb(towards(target), Adaptive(z, 1e-3, 0.2), 1000)
    torch.testing.assert_close(ascent.z, geodesic_step(z, target, 0.2))
    assert ascent.iterations == [9] * 6  # eight doubled steps pass 0.2, and a ninth look ends it
    assert len(ascent.trace) == 9


def test_a_sample_that_has_stopped_costs_nothing_and_does_not_affect_the_others():
    z, target, seen = noise(7, 3), noise(8, 3), []
    target[0], target[1] = 0, geodesic_step(z, target, 0.03)[1]

    def objective(rows, z):
        seen.extend(rows)
        return towards(target)(rows, z)

    ascent = climb(objective, Adaptive(z, 0.01, 1), 100)
    assert ascent.iterations == [seen.count(row) for row in range(3)]
    assert 1 == ascent.iterations[0] < ascent.iterations[1] < ascent.iterations[2] < 100
    assert torch.equal(ascent.z[0], z[0])
    for row in (1, 2):
        alone = climb(towards(target[[row]]), Adaptive(z[[row]], 0.01, 1), 100)
        torch.testing.assert_close(alone.z[0], ascent.z[row])


def test_the_last_trial_is_checked_without_a_gradient():
    z, with_gradient = noise(9), []
    target = geodesic_step(z, noise(10), 0.1)

    def objective(rows, z):
        with_gradient.append(z.requires_grad)
        return towards(target)(rows, z)

    assert torch.equal(climb(objective, Adaptive(z, 0.5, 1), 1).z, z)
    assert with_gradient == [True, False]


def test_a_last_trial_that_is_not_finite_is_an_error():
    def objective(rows, z):
        return z[:, 0] if z.requires_grad else z[:, 0] * math.inf

    with pytest.raises(NonFiniteGradientError, match="objective is not finite"):
        climb(objective, Adaptive(noise(11), 0.1, 1), 1)
