"""The geodesic step (Eq. 13, 14, 20–22), as the package takes it."""

import math

import pytest
import sympy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from oracle_repro.methods.oracle.loop import ascend
from oracle_repro.methods.sphere import geodesic_step, matched_euclidean_step, tangent
from tests.support.measures import angle
from tests.theory.cases import (
    angles,
    dot,
    gaussian,
    latents_and_gradients,
    norm,
    powers_of_ten,
    seeds,
)
from tests.theory.claims import Claim
from theory import DIMENSIONS
from theory.geodesic import drift_bound, exponential_angle, exponential_step

EQ_14 = Claim(5, "Eq. 14 turns each latent by η and keeps its norm")
EQ_22 = Claim(6, "Eq. 22 is the sphere's exponential map")
SAME_STEP = Claim(7, "Eq. 22 derives the step of Eq. 14")

DTYPES = [torch.float32, torch.float64]
cases = latents_and_gradients()


def keeps_norms(after, z, steps=1, dtype=None):
    drift = (norm(after) / norm(z) - 1).abs().max()
    return bool(drift <= drift_bound(steps, dtype or z.dtype))


def turns_by(eta, after, z):
    return bool((angle(after, z) - eta).abs().max() < 1e-10)


def same_rows(a, b):
    return bool((norm(a - b) <= 1e-10 * norm(b)).all())


def rotated(z, g, amounts):
    """exp(t·A) z, where A is the skew matrix that spans z and g. It needs no projection."""
    skew = g[:, :, None] * z[:, None] - z[:, :, None] * g[:, None]
    return (torch.linalg.matrix_exp(amounts[:, None, None] * skew) @ z[..., None])[..., 0]


@EQ_14.support
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@given(cases, angles)
def test_each_sample_keeps_its_own_norm(device, dtype, case, eta):
    z, g = (x.to(device, dtype) for x in case)
    assert keeps_norms(geodesic_step(z, g, eta), z)


def wander(z, eta, steps, update=geodesic_step):
    """The package's loop, on an objective so rough that the gradient never settles."""
    return ascend(lambda z: (40 * z * z.roll(1, -1)).sin().sum(-1), z, update, eta, steps)[0]


@EQ_14.support
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@settings(max_examples=settings().max_examples // 10)
@given(cases, angles)
def test_the_drift_over_1000_steps_is_bounded(device, dtype, case, eta):
    z = case[0].to(device, dtype)
    assert keeps_norms(wander(z, eta, 1000), z, 1000)


@EQ_14.support
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_also_at_sdxls_dimension(device, dtype, record_property):
    z = gaussian(1, DIMENSIONS["sdxl"], dtype=dtype).to(device)
    after = wander(z, 0.005, 1000)
    drift = (norm(after) / norm(z) - 1).abs().item()
    record_property("measured", f"drift over 1,000 steps, {dtype}, {device}: {drift:.0e}")
    assert keeps_norms(after, z, 1000)
    assert angle(after, z) > 0.005


@EQ_14.control
def test_straight_steps_and_half_precision_break_that_bound(device):
    z = gaussian(1, 256, dtype=torch.bfloat16).to(device)
    assert not keeps_norms(wander(z.float(), 0.005, 100, matched_euclidean_step), z.float(), 100)
    assert not keeps_norms(wander(z, 0.005, 100), z, 100, torch.float32)


@EQ_14.support
@given(cases)
def test_eq_13_leaves_a_tangent_and_removes_only_a_multiple_of_z(device, case):
    z, g = (x.to(device) for x in case)
    g_perp = tangent(z, g)
    assert (dot(z, g_perp).abs() <= 1e-13 * norm(z) * norm(g)).all()
    torch.testing.assert_close(dot(g_perp, g) / dot(g, g), dot(g_perp, g_perp) / dot(g, g))
    across = g - z * torch.linalg.lstsq(z[..., None], g[..., None]).solution[..., 0]
    assert same_rows(g_perp, across)


@EQ_14.support
@given(cases, angles)
def test_it_turns_by_eta_in_the_plane_of_z_and_g_and_towards_g(device, case, eta):
    z, g = (x.to(device) for x in case)
    after = geodesic_step(z, g, eta)
    assert turns_by(eta, after, z)
    area = (dot(z, z) * dot(g, g) - dot(z, g) ** 2).sqrt()  # the speed of `rotated`
    assert same_rows(after, rotated(z, g, eta / area))


@EQ_14.support
@given(cases, angles, powers_of_ten(-250, 250), st.floats(-10, 10))
def test_the_gradients_scale_and_radial_part_do_not_matter(device, case, eta, scale, radial):
    z, g = (x.to(device) for x in case)
    other = scale * (g + radial * (norm(g) / norm(z))[:, None] * z)
    assert same_rows(geodesic_step(z, other, eta), geodesic_step(z, g, eta))


@EQ_14.support
@given(cases, angles, seeds)
def test_rotating_the_inputs_rotates_the_result(device, case, eta, seed):
    z, g = (x.to(device) for x in case)
    q = torch.linalg.qr(gaussian(z.shape[1], z.shape[1], seed=seed)).Q.to(device)
    assert same_rows(geodesic_step(z @ q, g @ q, eta), geodesic_step(z, g, eta) @ q)


@EQ_14.support
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@given(cases, angles, st.just(0.0) | st.floats(0.01, 10) | st.floats(-10, -0.01))
def test_a_zero_or_radial_gradient_stops_its_own_sample_alone(device, dtype, case, eta, radial):
    z, g = (x.to(device, dtype) for x in case)
    g[0] = radial * z[0]
    after = geodesic_step(z, g, eta)
    assert torch.equal(after[0], z[0])
    assert angle(after, z)[1:].tolist() == pytest.approx([eta] * (len(z) - 1), abs=1e-6)


@EQ_14.support
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@given(latents_and_gradients(st.just(0.0)), angles, st.floats(0, 1.2))
def test_a_nearly_radial_gradient_keeps_the_norm_too(device, dtype, case, eta, depth):
    z, across = case
    g = z / norm(z)[:, None] + torch.finfo(dtype).eps ** depth * across / norm(across)[:, None]
    z, g = z.to(device, dtype), g.to(device, dtype)
    assert keeps_norms(geodesic_step(z, g, eta), z)


def swapped(z, g, eta):
    return geodesic_step(z, g, math.pi / 2 - eta)


def unprojected(z, g, eta):
    return z * math.cos(eta) + (norm(z) / norm(g))[:, None] * g * math.sin(eta)


def over_the_batch(z, g, eta):
    return geodesic_step(z.reshape(1, -1), g.reshape(1, -1), eta).reshape(z.shape)


def renormalised(z, g, eta):
    after = matched_euclidean_step(z, tangent(z, g), eta)
    return after * (norm(z) / norm(after))[:, None]


@EQ_14.control
@pytest.mark.parametrize(
    ("wrong", "keeps"),
    [(swapped, True), (unprojected, False), (over_the_batch, False), (renormalised, True)],
)
def test_plausible_wrong_updates_fail_these_checks(wrong, keeps):
    z, g = gaussian(2, 3, 64)
    after = wrong(z, g, 0.005)
    assert (keeps_norms(after, z), turns_by(0.005, after, z)) == (keeps, False)


@EQ_14.support
def test_symbolically_in_any_dimension():
    # Every vector here is a·z + b·g, so three inner products say all that there is to know.
    zz, area = sympy.symbols("zz area", positive=True)
    zg, eta = sympy.symbols("zg eta", real=True)
    gram = sympy.Matrix([[zz, zg], [zg, (zg**2 + area**2) / zz]])
    z, g = sympy.Matrix([1, 0]), sympy.Matrix([0, 1])

    def inner(a, b):
        return sympy.simplify(a.dot(gram * b))

    g_perp = g - inner(z, g) / inner(z, z) * z  # Eq. 13
    u = sympy.sqrt(inner(z, z) / inner(g_perp, g_perp)) * g_perp
    after = z * sympy.cos(eta) + u * sympy.sin(eta)  # Eq. 14
    assert inner(z, g_perp) == 0
    assert inner(after, after) == zz
    assert inner(after, z) == zz * sympy.cos(eta)
    assert inner(after.diff(eta).subs(eta, 0), g) == area  # positive: it sets off uphill


@EQ_22.support
@given(cases, st.floats(1e-4, 6))
def test_eq_22_is_a_matrix_exponential(device, case, turn):
    z, g = (x.to(device) for x in case)
    eta = turn * (norm(z) / norm(g)).min().item()
    assert same_rows(exponential_step(z, g, eta), rotated(z, g, eta / dot(z, z)))


@EQ_22.support
def test_symbolically_eq_21_is_a_geodesic_of_unit_speed():
    s, radius = sympy.symbols("s R", positive=True)
    # In the orthonormal basis z / R, u.
    curve = radius * sympy.Matrix([sympy.cos(s / radius), sympy.sin(s / radius)])
    velocity = curve.diff(s)
    assert sympy.simplify(velocity.dot(velocity)) == 1
    assert list(velocity.subs(s, 0)) == [0, 1]
    assert (curve.diff(s, 2) + curve / radius**2).is_zero_matrix  # it accelerates only inwards


@EQ_22.control
def test_a_retraction_is_not():
    z, g = gaussian(2, 1, 64)
    turn = exponential_angle(z, g, 0.1).item()
    assert not same_rows(renormalised(z, g, turn), rotated(z, g, 0.1 / dot(z, z)))


@SAME_STEP.support
@given(cases, angles)
def test_they_agree_once_eta_is_rescaled(device, case, turn):
    z, g = (x[:1].to(device) for x in case)
    eta = turn / exponential_angle(z, g, 1.0).item()
    assert same_rows(exponential_step(z, g, eta), geodesic_step(z, g, turn))


@SAME_STEP.needs("another η: Eq. 22 turns by η·|g⊥|/|z|, not by η")
@given(latents_and_gradients(st.just(0.0)), angles, st.floats(0.01, 0.9))
def test_with_the_same_eta_they_differ(device, case, eta, ratio):
    z, g = (x.to(device) for x in case)
    g = g * (ratio * norm(z) / norm(g))[:, None]
    assert turns_by(ratio * eta, exponential_step(z, g, eta), z)
    assert not same_rows(exponential_step(z, g, eta), geodesic_step(z, g, eta))
