"""Redraw: its drafts, its choice, its budget and what it refuses."""

from itertools import pairwise

import diffusers
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from figures.redraw import Shifted
from oracle_repro import (
    InputError,
    UnsupportedPipelineError,
    load_method,
    load_metric,
    load_pipeline,
    prepare_noise,
)
from oracle_repro.methods.calls import make_job
from oracle_repro.methods.prepare import finish, prepare
from oracle_repro.methods.search.redraw import SHORTEST, divide, longest, stops
from oracle_repro.metrics.miniature import MiniClip

TEXTS, SEEDS = ["a red circle and a blue square", "three rings"], [3, 4]
STEPS = {"num_inference_steps": 10}
PLAN = {"drafts": 4, "draft_steps": 3}


def with_scheduler(model, name, **settings):
    pipe = load_pipeline(model, device="cpu")
    pipe.set_progress_bar_config(disable=True)
    pipe.scheduler = getattr(diffusers, name + "Scheduler").from_config(
        pipe.scheduler.config, **settings
    )
    return pipe


@pytest.mark.parametrize("model", ["mini-sdxl-hard", "mini-sd3"])
def test_a_draft_that_skips_no_step_is_the_samplers_own_preview(minis, model):
    trajectory = make_job(minis(model), TEXTS, SEEDS, **STEPS).trajectory()
    trajectory.step()
    draft = trajectory.preview([2, 3, 4])
    assert trajectory.taken == 1
    assert (draft - trajectory.preview()).abs().max() > 0.1
    trajectory.step(3)
    torch.testing.assert_close(draft, trajectory.preview(), atol=1e-3, rtol=0)


@torch.no_grad()
def test_a_draft_is_eulers_method_in_long_steps(minis):
    job = make_job(minis("mini-sd3"), TEXTS, SEEDS, **STEPS)
    predict = job.model.predictor(TEXTS, job.sampling, job.sampling.guidance_scale)
    x, sigmas = job.initial, job.model.scheduler_for(job.sampling).sigmas[[0, 4, 7, 10]].tolist()
    for now, ahead in pairwise(sigmas):
        x = x + (ahead - now) * predict(x, 1000 * now)
    torch.testing.assert_close(job.trajectory().clean([4, 7]), x, atol=1e-3, rtol=0)


@pytest.mark.parametrize("wrong", [[0], [3, 3], [5, 2], [10], [1.5]])
def test_stops_must_be_later_steps_in_order(mini, wrong):
    with pytest.raises(InputError, match="A stop"):
        make_job(mini, "a ring", 0, **STEPS).trajectory().preview(wrong)


@pytest.mark.parametrize(
    ("model", "scheduler"),
    [
        ("mini-sdxl-hard", "EulerDiscrete"),
        ("mini-sdxl-hard", "DPMSolverMultistep"),
        ("mini-sd3", "FlowMatchEulerDiscrete"),
    ],
)
def test_it_keeps_the_best_draft_and_the_pipeline_redraws_its_image(model, scheduler):
    pipe, metric = with_scheduler(model, scheduler), load_metric("mini-clip", device="cpu")
    noise = prepare_noise(pipe, TEXTS, "redraw", seed=SEEDS, **PLAN | STEPS)
    job = make_job(pipe, TEXTS, SEEDS, **STEPS)
    drafts = (job.trajectory(job.other_noise(number)).preview([4, 7]) for number in range(4))
    best = torch.stack([metric.reward(draft, TEXTS) for draft in drafts]).argmax(dim=0).tolist()
    assert noise.details == [{"chosen": number} | PLAN for number in best]
    assert any(best)
    again = pipe(TEXTS, latents=noise.latents, **noise.sampling).images
    assert np.abs(np.array(again, int) - np.array(noise.images)).max() <= 2
    # The winner's first step is not taken twice.
    assert noise.cost.evaluations == {"denoiser": 4 * (4 * 3 + 9), "decoder": 10, "scorer": 8}


def test_an_unknown_offset_and_scale_change_no_choice(minis):
    class Stretched(Shifted):
        def forward(self, inputs, texts):
            return super().forward(inputs, texts) * torch.tensor([len(text) for text in texts])

    call = {"seed": 0} | PLAN | STEPS
    usual, other = (
        prepare_noise(minis("mini-sdxl-hard"), TEXTS * 3, "redraw", scorer=scorer, **call)
        for scorer in ("mini-clip", Stretched)
    )
    assert usual.details == other.details
    assert len({each["chosen"] for each in usual.details}) > 1
    assert abs(usual.traces[0][0] - other.traces[0][0]) > 100


class Costly(MiniClip):
    def embed_images(self, inputs):
        return super().embed_images(inputs.repeat(30, 1, 1, 1))[: len(inputs)]


class SlowReader(MiniClip):
    def embed_texts(self, texts):
        return super().embed_texts(texts * 300)[: len(texts)]


@pytest.mark.parametrize(
    ("model", "steps", "settings"),
    [
        ("mini-sdxl-hard", 50, {}),
        ("mini-sdxl-hard", 20, {"budget": 2, "scorer": Costly}),
        ("mini-sdxl-hard", 10, {"budget": 1.95, "scorer": SlowReader}),
        ("mini-sd3", 12, {"budget": 2}),
    ],
)
@pytest.mark.slow
def test_one_prompt_stays_within_the_budget_with_every_network_charged(
    minis, model, steps, settings
):
    method, spent = load_method("redraw", minis(model), **settings), []
    for _ in range(2):  # only the first call prices the model
        job = make_job(minis(model), TEXTS[0], 0, num_inference_steps=steps)
        spent.append(finish(job, prepare(job, method)).runs)
    assert spent[0] == spent[1]
    assert 0.7 * (method.budget - 1) < spent[0] - 1 <= method.budget - 1


def test_a_method_keeps_its_scorer_though_the_model_chose_it(mini):
    method = load_method("redraw", **PLAN)
    prepare_noise(mini, "a ring", method, **STEPS)
    (scorer,) = method.kept.values()
    prepare_noise(mini, "a cross", method, **STEPS)
    assert list(method.kept.values()) == [scorer]


def test_the_scorer_sees_one_batch_of_drafts_at_a_time(mini):
    sizes = set()

    class Watched(MiniClip):
        def embed_images(self, inputs):
            sizes.add(len(inputs))
            return super().embed_images(inputs)

    prepare_noise(mini, TEXTS, "redraw", scorer=Watched, **PLAN | STEPS)
    assert max(sizes) == len(TEXTS)


@given(st.floats(1, 5000), st.floats(0, 200), st.integers(3, 200))
def test_a_plan_never_overspends_and_has_two_drafts_whenever_they_fit(spare, look, steps):
    count, length = divide(spare, look, steps)
    assert count * (length + look) <= spare + 1e-9 < (count + 1) * (length + look) + 2e-9
    assert count >= 2 or spare < 2 * (SHORTEST + look) + 1e-9
    way = stops(length, steps)
    assert (way[0], way[-1], way) == (0, longest(steps) - 1, sorted(set(way)))


def test_a_budget_that_is_too_small_is_refused_with_one_that_works(mini):
    with pytest.raises(UnsupportedPipelineError, match=r"a budget of 1\.58 or more"):
        prepare_noise(mini, "a ring", "redraw", budget=1.57, **STEPS)
    noise = prepare_noise(mini, "a ring", "redraw", budget=1.58, **STEPS)
    assert (noise.details[0]["drafts"], noise.details[0]["draft_steps"]) == (2, 3)


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        *[(name, {}, False) for name in ("EulerDiscrete", "DDIM", "HeunDiscrete", "PNDM")],
        *[(name, {}, False) for name in ("DPMSolverMultistep", "UniPCMultistep", "KDPM2Discrete")],
        *[(name, {}, True) for name in ("EulerAncestralDiscrete", "DDPM", "LCM")],
        ("KDPM2AncestralDiscrete", {}, True),
        ("DPMSolverMultistep", {"algorithm_type": "sde-dpmsolver++"}, True),
        ("FlowMatchEulerDiscrete", {"stochastic_sampling": True}, True),
    ],
)
def test_a_sampler_that_adds_noise_is_known(name, settings, expected):
    pipe = with_scheduler("mini-sd3" if "Flow" in name else "mini-sdxl", name, **settings)
    job, state = make_job(pipe, "a ring", 0, **STEPS), torch.get_rng_state()
    assert job.model.adds_noise(job.sampling) == expected
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(("steps", "reason"), [(1, "use best-of-n"), (10, "use seed-pruning")])
def test_turbo_is_refused_with_what_to_use(minis, steps, reason):
    with pytest.raises(UnsupportedPipelineError, match=reason):
        prepare_noise(minis("mini-turbo"), "a ring", "redraw", num_inference_steps=steps)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"drafts": 3}, "both"), (PLAN | {"budget": 2}, "either"), ({"budget": 0.5}, "budget")],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        load_method("redraw", **settings)
