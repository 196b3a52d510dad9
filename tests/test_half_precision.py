"""In float16 a method steps as in float32, or says that it did not move."""

from contextlib import contextmanager

import pytest
import torch

from oracle_repro import UnmovedWarning, load_pipeline, oracle_noise, precision, prepare_noise
from oracle_repro.models.taps import Tap
from tests.support.marks import CPU_AND_CUDA

PROMPTS = ["a red circle and a blue square", "three yellow rings", "a white cross"]


@contextmanager
def sink(height):
    """Raises every tapped logit of the start token, by one more entry in the queries and keys."""
    factors = Tap.factors

    def raised(*arguments, **keywords):
        queries, keys = factors(*arguments, **keywords)
        bias = torch.zeros_like(keys[..., :1])
        bias[..., 0, :] = height
        ones = torch.ones_like(queries[..., :1])
        return torch.cat([queries, ones], dim=-1), torch.cat([keys, bias], dim=-1)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Tap, "factors", raised)
        yield


def cosines(name, device, method, **settings):
    """Between each sample's move in float16 and in float32, from a start that both can hold."""
    start = torch.randn(3, 4, 16, 16, generator=torch.Generator().manual_seed(0)).half()
    moves = []
    for dtype in ("float16", "float32"):
        pipe = load_pipeline(name, device=device, dtype=dtype)
        noise = prepare_noise(pipe, PROMPTS, method, latents=start, **settings)
        assert all(noise.moved)
        moves.append((noise.latents.cpu().float() - start.float()).flatten(1))
    return torch.cosine_similarity(*moves)


@pytest.mark.parametrize("device", CPU_AND_CUDA)
@pytest.mark.parametrize("height", [0, 4, 7, 10])
def test_oracle_follows_float32_at_any_sink(height, device):
    with sink(height):
        assert cosines("mini-sdxl", device, "oracle", steps=1, eta=0.05).min() > 0.99


@pytest.mark.parametrize("device", CPU_AND_CUDA)
def test_reno_follows_float32_however_faint_its_reward(device):
    # Its step is the gradient itself, so the rate makes up for the weight.
    faint = {"rewards": {"mini-clip": 1e-9}, "learning_rate": 1e6, "regularisation": 0}
    assert cosines("mini-turbo", device, "reno", iterations=2, **faint).min() > 0.9


def test_a_sample_that_cannot_move_is_named(mini):
    with sink(40), pytest.warns(UnmovedWarning, match="1 of 2 prompts, such as 'a ring'") as caught:
        noise = oracle_noise(mini, ["", "a ring"], seed=0, steps=1)
    assert (noise.moved, caught.pop(UnmovedWarning).filename) == ([False, False], __file__)


def gradient(dtype, gain, sizes):
    x = torch.linspace(1, 2, 6).view(2, 3).mul(1e-2).requires_grad_()
    outputs = precision.through(lambda x: {"a": (gain * x).sin(), "b": torch.ones(2)}, x, dtype)
    return torch.autograd.grad((outputs["a"].sum(dim=1) * torch.tensor(sizes)).sum(), x)[0]


@pytest.mark.parametrize("sizes", [(1e-30, 1e20), (0.0, 1e-12)])
def test_each_sample_has_its_own_scale(sizes):
    half, full = (gradient(dtype, 3, sizes) for dtype in (torch.float16, torch.float32))
    torch.testing.assert_close(half, full, rtol=2e-3, atol=0)


def test_a_network_that_overflows_is_run_again_at_a_smaller_scale():
    x, calls = torch.ones(2, 3, requires_grad=True), []
    gains = torch.tensor([[1e-4], [3e4]]).half()

    def network(x):
        calls.append(x)
        return x * gains

    (found,) = torch.autograd.grad(precision.through(network, x, torch.float16).sum(), x)
    assert len(calls) == 2
    assert torch.equal(found, gains.float().expand(2, 3))


def test_a_repeated_pass_is_part_of_the_cost(minis, monkeypatch):
    def cost():
        return prepare_noise(minis("mini-sdxl", "float16"), "a ring", seed=0, steps=1).cost

    plain = cost()
    monkeypatch.setattr(precision, "PEAKS", (2.0**20, 1.0))
    assert (plain.recomputed, cost().recomputed) == (False, True)
    assert cost().evaluations["denoiser"] == 2 * plain.evaluations["denoiser"]
