"""Lemma 1 (Eq. 15–17)."""

import pytest
import sympy
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch import nn

from oracle_repro import load_pipeline, oracle_noise
from oracle_repro.methods.oracle.loop import value_and_gradient
from oracle_repro.methods.oracle.objective import guided_attention, weighted_attention
from tests.theory.cases import FALSE_ALARM, MINI_PROMPTS, dot, gaussian, order, powers_of_ten, seeds
from tests.theory.claims import Claim
from theory import DIMENSIONS
from theory.models import true_objective
from theory.orthogonality import radial_cosine, random_cosine, scale_ratio

LEMMA_1 = Claim(2, "Lemma 1: behind a normalisation, the gradient is orthogonal to z")
ON_MINI = Claim(3, "Eq. 9: ⟨z, g⟩ ≈ 0 in a trained network, on mini-sdxl")
ON_REAL = Claim(4, "Eq. 9 on the paper's models (needs -m gpu)")

WIDTH, POSITIONS, TOKENS = 8, 6, 5
SHAPE = (4, POSITIONS)
ROUNDING = 1e-9

NORMS = {
    "group": lambda eps: nn.GroupNorm(2, WIDTH, eps=eps),
    "instance": lambda eps: nn.GroupNorm(WIDTH, WIDTH, eps=eps),
    "layer": lambda eps: nn.LayerNorm([WIDTH, POSITIONS], eps=eps),
}
stacks = st.lists(
    st.tuples(st.sampled_from([1, 3]), st.sampled_from(list(NORMS))), min_size=1, max_size=4
)


def network(stack, seed, device, bias=0.0, eps=0.0, residual=0.0):
    """Eq. 12 on convolutions and normalisations. The three keywords alter the first of each.

    What follows the first normalisation is ordinary: biases, ε > 0, SiLU and residual paths.
    """
    torch.manual_seed(seed)
    blocks = nn.ModuleList()
    for i, (kernel, kind) in enumerate(stack):
        convolution = nn.Conv1d(WIDTH if i else SHAPE[0], WIDTH, kernel, padding="same")
        normalisation = NORMS[kind](1e-5 if i else eps)
        nn.init.normal_(normalisation.bias)
        blocks.append(nn.Sequential(convolution, normalisation))
    blocks.to(device, torch.float64).requires_grad_(False)
    first, normalise = blocks[0]
    first.bias *= bias
    keys = 0.1 * gaussian(2, WIDTH, TOKENS, seed=seed).to(device)
    weights = torch.linspace(0.5, 3, TOKENS, device=device)[None]

    def objective(z):
        features = first(z)
        x = normalise(features) + residual * features
        for block in blocks[1:]:
            x = x + nn.functional.silu(block(x))
        conditional, unconditional = (x.mT[:, None] @ k for k in keys)
        attention = guided_attention(conditional, unconditional, 7.5)
        return weighted_attention([attention] * 3, weights, sum_heads=False)

    return objective


def cosines(objective, z):
    return radial_cosine(z, value_and_gradient(objective, z)[1])


def meets_lemma_1(objective, z, c=2.0):
    """Is it homogeneous of degree zero, and is its gradient orthogonal?"""
    gap = (scale_ratio(objective, z, c) - 1).abs().max()
    return bool(gap < ROUNDING), bool(cosines(objective, z).abs().max() < ROUNDING)


@LEMMA_1.support
@given(stacks, seeds, powers_of_ten(-3, 3))
def test_generated_networks(device, stack, seed, c):
    z = gaussian(3, *SHAPE, seed=seed + 1).to(device)
    assert meets_lemma_1(network(stack, seed, device), z, c) == (True, True)


@LEMMA_1.needs("no bias, no ε and no residual path up to the first normalisation")
@pytest.mark.parametrize("kind", ["group", "layer"])
@pytest.mark.parametrize("flaw", ["bias", "eps", "residual"])
def test_each_part_of_a_real_network_breaks_it_in_proportion(device, flaw, kind):
    z = gaussian(3, *SHAPE, seed=1).to(device)
    flawed = [network([(3, kind)] * 2, 0, device, **{flaw: size}) for size in (2e-5, 1e-5)]
    assert meets_lemma_1(flawed[1], z) == (False, False)
    assert order([cosines(f, z) for f in flawed]).tolist() == pytest.approx([1] * 3, abs=0.01)


@LEMMA_1.support
def test_symbolically_only_epsilon_is_left_of_the_radial_derivative():
    x = sympy.Matrix(sympy.symbols("x:3", real=True))
    eps = sympy.Symbol("epsilon", nonnegative=True)
    centred = x - sympy.ones(3, 1) * sum(x) / 3
    variance = centred.dot(centred) / 3
    normalised = centred / sympy.sqrt(variance + eps)
    # By the chain rule, ⟨x, ∇L⟩ is ∂L/∂N times this, whatever follows the normalisation.
    radial = normalised.jacobian(x) * x
    assert all(
        sympy.cancel(r / n - eps / (variance + eps)) == 0
        for r, n in zip(radial, normalised, strict=True)
    )


@LEMMA_1.control
def test_a_random_direction_is_nearly_orthogonal_too():
    dimension, n = 1024, 400
    z, g = gaussian(2, n, dimension)
    # n times this mean square is χ² with n degrees of freedom, or slightly narrower.
    ratio = radial_cosine(z, g).square().mean() / random_cosine(dimension) ** 2
    low, high = stats.chi2.interval(1 - FALSE_ALARM, n)
    assert low < n * ratio < high
    assert meets_lemma_1(lambda z: dot(z, g), z) == (False, False)


@LEMMA_1.control
@given(st.floats(-2, 2).filter(lambda degree: abs(degree) > 0.01), st.floats(0.5, 4))
def test_the_two_measures_on_a_function_of_another_degree(degree, c):
    def objective(z):
        return z.norm(dim=-1) ** degree

    z = gaussian(1, 8)
    assert scale_ratio(objective, z, c).item() == pytest.approx(c**degree)
    assert cosines(objective, z).item() == pytest.approx(degree / abs(degree))


def measure(pipe, prompts, batch_size):
    """The cosine's root mean square as a multiple of a random direction's, and a line on it."""
    found, ratios = [], []
    for start in range(0, len(prompts), batch_size):
        with true_objective(pipe, prompts[start : start + batch_size], start) as (objective, z):
            found.append(cosines(objective, z))
            ratios.append(scale_ratio(objective, z, 2))
    found, chance = torch.cat(found), random_cosine(z.shape[1])
    rms = found.square().mean().sqrt().item()
    line = f"cosine: mean {found.mean():+.2g}, RMS {rms:.2g} against {chance:.2g} at random"
    return rms / chance, f"{line}; L(2z)/L(z) = {torch.cat(ratios).mean():.2f}"


@ON_MINI.refuted("its gradient is about as far from orthogonal as a random direction")
def test_the_miniatures_true_objective(mini_float64, record_property):
    multiple, line = measure(mini_float64, MINI_PROMPTS[:24], batch_size=24)
    record_property("measured", line)
    assert 1 / 3 < multiple < 3


@ON_MINI.support
def test_that_is_the_objective_that_oracle_noise_climbs(mini_float64):
    expected = oracle_noise(mini_float64, MINI_PROMPTS[:3], seed=5, steps=1).objective[0]
    with true_objective(mini_float64, MINI_PROMPTS[:3], seed=5) as (objective, z):
        torch.testing.assert_close(objective(z), expected)


@ON_MINI.support
def test_its_radial_gradient_is_real_since_rescaling_shows_the_same(mini_float64):
    with true_objective(mini_float64, MINI_PROMPTS[:3], seed=0) as (objective, z):
        _, g = value_and_gradient(objective, z)
        slope = (objective((1 + 1e-5) * z) - objective((1 - 1e-5) * z)) / 2e-5  # Eq. 16
    torch.testing.assert_close(dot(z, g), slope, rtol=1e-5, atol=1e-5)


@ON_REAL.measure
@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")
@pytest.mark.skipif("config.option.markexpr != 'gpu'", reason="downloads the models: pass -m gpu")
@pytest.mark.parametrize("model", DIMENSIONS)
def test_the_real_models_true_objective(model, record_property):
    pipe = load_pipeline(model, device="cuda", offload=True)
    multiple, line = measure(pipe, MINI_PROMPTS[:24], batch_size=1)
    record_property("measured", f"{model}: {line}")
    # 0 is a gradient that underflowed, and the upper limit one that is all radial.
    assert 0 < multiple < 0.999 / random_cosine(DIMENSIONS[model])
