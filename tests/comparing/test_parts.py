"""The parts from which a user makes a method."""

import math

import numpy as np
import pytest
import torch

from oracle_repro import (
    InputError,
    NonFiniteGradientError,
    PluginError,
    oracle_noise,
    prepare_noise,
    spherical_step,
)
from oracle_repro.methods.gaussianity import LEVEL, gaussianity
from oracle_repro.methods.oracle.objective import weighted_attention
from oracle_repro.models.state import state_of

TEXTS = ["a red circle and a blue square", "two rings"]


def inside(pipe, look, **keywords):
    """What `look(job)` returns while a method runs, and what that cost."""
    found = []
    noise = prepare_noise(
        pipe, TEXTS, lambda job: found.append(look(job)) or job.initial, seed=0, **keywords
    )
    return found[0], noise.cost


@pytest.mark.parametrize("name", ["mini-sdxl", "mini-sd3"])
def test_a_prediction_is_the_samplers_own_first_step(minis, name):
    def look(job):
        z, trajectory = job.initial, job.trajectory()
        ours = [*job.branches(z), job.predict(z, guided=False), job.predict(z), job.preview(z)]
        theirs = [*trajectory.branches(), trajectory.branches()[1], trajectory.guided()]
        return [*ours, job.predict(torch.cat([-z, z]))[2:]], [
            *theirs,
            trajectory.preview(),
            theirs[3],
        ]

    before = state_of(minis(name))
    (ours, theirs), _ = inside(minis(name), look, negative_prompt="a ring")
    torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=1e-3)
    assert state_of(minis(name)) == before


def eq_12(attention):
    maps = (x.flatten(2, 3) for x in attention.maps)
    return weighted_attention(maps, attention.token_weights, sum_heads=False)


@pytest.mark.parametrize(
    ("name", "settings"), [("mini-sdxl", {}), ("mini-sd3", {"adaptive": True})]
)
def test_the_papers_objective_as_a_users_own_gives_the_papers_noise(minis, name, settings):
    asked = {"seed": 0, "steps": 2, "height": 32} | settings
    theirs, ours = (oracle_noise(minis(name), TEXTS, **asked, objective=x) for x in (eq_12, None))
    torch.testing.assert_close(theirs.objective, ours.objective, rtol=1e-4, atol=0)
    assert (theirs.latents - ours.latents).norm() < 0.02 * (ours.latents - ours.initial).norm()


def test_oracle_can_be_written_from_the_parts_at_its_own_cost(mini):
    def oracle(job):
        noise = job.initial
        for _ in range(2):
            maps = (x.flatten(2, 3) for x in job.attention(noise.requires_grad_()))
            weighted_attention(maps, job.token_weights, sum_heads=False).sum().backward()
            noise = spherical_step(noise, noise.grad, 0.005)
        return noise

    theirs, ours = (prepare_noise(mini, TEXTS, x, seed=0) for x in (oracle, "oracle(steps=2)"))
    assert (theirs.latents - ours.latents).norm() < 0.02 * (ours.latents - ours.initial).norm()
    assert theirs.cost.evaluations == ours.cost.evaluations
    assert theirs.cost.operations == pytest.approx(ours.cost.operations, rel=0.1)
    assert all(weight.grad is None for weight in mini.unet.parameters())


def test_maps_tokens_and_subjects(mini):
    def look(job):
        maps = job.attention(job.initial, guided=False, layers=[0], to="image")
        return maps[0], job.attention(job.initial, layers=[-1])[0], job.tokens, job.subjects

    (to_image, to_text, tokens, subjects), _ = inside(mini, look, height=32)
    rows, columns = to_image.shape[2:4]
    assert (2 * rows, to_image.shape[4]) == (columns, rows * columns)
    assert to_text.shape[4] == mini.tokenizer.model_max_length
    assert torch.allclose(to_text.sum(dim=4), torch.tensor(1.0))
    words = [[own[i] for i in places] for own, places in zip(tokens, subjects, strict=True)]
    assert words == [["circle", "square"], ["rings"]]


def test_a_scored_preview_has_a_gradient_and_every_network_is_charged(minis):
    def look(job):
        score = job.score(job.preview(z := job.initial.clone().requires_grad_()))
        (gradient,) = torch.autograd.grad(score.sum(), z)
        after = job.score(job.preview(spherical_step(z, gradient, 1e-4)))
        return score.detach(), after, job.score(job.images(z)), gradient.flatten(1)

    (before, after, drawn, gradient), cost = inside(minis("mini-turbo"), look)
    assert ((after > before).all(), (drawn - before).abs().max() < 0.5) == (True, True)
    (*_, narrow), _ = inside(minis("mini-turbo", "float16"), look)
    assert torch.cosine_similarity(gradient, narrow).min() > 0.9
    forward = dict.fromkeys(["denoiser", "decoder", "scorer"], 6)
    assert cost.evaluations == forward | {f"{name} backward": 2 for name in forward}


@pytest.mark.parametrize(
    ("look", "message"),
    [
        (lambda job: job.predict(job.initial[0]), r"must be a tensor of shape \(2, 4, 16, 16\)"),
        (lambda job: job.score(job.preview(job.initial)[:1]), "1 images for 2 prompts"),
        (lambda job: job.score([], "mini-vendi"), "scores a set of images"),
        (lambda job: job.attention(job.initial, layers=[99]), "A layer must be a whole number"),
    ],
)
def test_a_misused_part_says_so_at_the_users_line(mini, look, message):
    with pytest.raises(PluginError, match=message) as caught:
        inside(mini, look)
    assert "lambda job: job." in caught.value.traceback


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (lambda attention: attention.maps[0].sum(), r"shape \(2,\), not \(\)"),
        (lambda attention: torch.ones(2), "has no gradient"),
        (lambda attention: attention.absent, "raised AttributeError"),
        (lambda attention: eq_12(attention) * math.nan, "the objective <lambda> or its gradient"),
    ],
)
def test_a_faulty_objective_is_named(mini, objective, message):
    with pytest.raises((PluginError, NonFiniteGradientError), match=message):
        oracle_noise(mini, TEXTS, objective=objective)


def test_the_spherical_step():
    z, towards = torch.randn(2, 2, 4, 8, 8, generator=torch.Generator().manual_seed(0))
    turned, z = spherical_step(z, towards, torch.tensor([0.1, 0.5])).flatten(1), z.flatten(1)
    assert torch.allclose(turned.norm(dim=1), z.norm(dim=1))
    assert torch.cosine_similarity(turned, z).acos().tolist() == pytest.approx([0.1, 0.5], rel=1e-3)
    with pytest.raises(NonFiniteGradientError):
        spherical_step(z, z * math.nan, 0.1)
    with pytest.raises(InputError, match="the noise's shape"):
        spherical_step(z, towards, 0.1)


def test_the_test_of_gaussianity_keeps_to_its_level():
    rows = torch.randn(1500, 4, 4, 16, 16, generator=torch.Generator().manual_seed(0))
    p = np.array([gaussianity(row).p for row in rows])
    assert 0 < (p < LEVEL).mean() <= 1.5 * LEVEL


@pytest.mark.parametrize(
    ("change", "statistic"),
    [
        (lambda z: 1.02 * z, "variance"),
        (lambda z: z + 0.02, "mean"),
        (lambda z: z.clamp(-2.5, 2.5) / 0.9887, "tails"),
        (lambda z: (z + 0.03 * z.roll(1, -1)) / math.hypot(1, 0.03), "correlation of neighbours"),
        (lambda z: 32 * z / z.norm(), "spread of lengths"),
    ],
)
def test_it_sees_small_changes(change, statistic):
    noises = torch.randn(115, 4, 16, 16, generator=torch.Generator().manual_seed(0))
    found = gaussianity(map(change, noises))
    assert (found.p < LEVEL, found.statistic) == (True, statistic)
