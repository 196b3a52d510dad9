"""A seed fixes the image, and a sampler's own noise is fresh at each step."""

import pickle
from copy import copy

import diffusers
import numpy as np
import pytest
import torch

from oracle_repro import UnseededWarning, UnsupportedPipelineError, oracle_noise, prepare_noise
from oracle_repro.methods.calls import make_job
from oracle_repro.models.others import Draws
from tests.support.proofs import check_sampler

TEXT = "a red ring"
STILL = {"steps": 0, "num_inference_steps": 6}


def with_scheduler(pipe, kind, **options):
    scheduler = getattr(diffusers, f"{kind}Scheduler").from_config(pipe.scheduler.config, **options)
    vars(pipe := copy(pipe))["scheduler"] = scheduler
    return pipe


def seeded(seed):
    return torch.Generator().manual_seed(seed)


def draw(pipe, prompt, noise):
    return np.array(pipe(prompt, latents=noise.latents, **noise.sampling).images)


@pytest.mark.parametrize(
    ("kind", "options", "keywords"),
    [
        ("EulerAncestralDiscrete", {}, {}),
        ("DPMSolverMultistep", {"algorithm_type": "sde-dpmsolver++"}, {}),
        ("DDIM", {"clip_sample": False}, {"eta": 1.0}),
        ("SASolver", {}, {}),  # adds none in its first steps
        ("LCM", {}, {}),
    ],
)
@pytest.mark.slow
def test_the_documented_call_draws_what_the_seed_would_have_drawn(mini, kind, options, keywords):
    pipe = with_scheduler(mini, kind, **options)
    own = pipe(TEXT, generator=seeded(7), num_inference_steps=6, guidance_scale=7.5, **keywords)
    for start in ({"seed": 7}, {"generator": seeded(7)}, {"generator": [seeded(7)]}):
        noise = oracle_noise(pipe, TEXT, sampling=keywords, **start, **STILL)
        for each in (noise, noise, pickle.loads(pickle.dumps(noise))):
            assert np.array_equal(draw(pipe, TEXT, each), own.images)
    check_sampler(pipe, [TEXT, "a cross"], **keywords)


@pytest.mark.parametrize("kind", ["EulerDiscrete", "EulerAncestralDiscrete", "LCM"])
def test_a_generator_moves_on_as_it_would_in_the_pipeline(mini, kind):
    pipe, ours, theirs = with_scheduler(mini, kind), seeded(0), seeded(0)
    oracle_noise(pipe, TEXT, generator=ours, **STILL)
    pipe(TEXT, generator=theirs, num_inference_steps=6)
    assert ours.get_state().equal(theirs.get_state())


def test_a_sampler_without_noise_gets_the_five_keywords_alone(mini, minis):
    for pipe in (mini, minis("mini-turbo")):  # a single ancestral step adds none
        assert len(oracle_noise(pipe, TEXT, steps=0).sampling) == 5


@pytest.mark.parametrize(
    "start",
    [
        lambda generator: {"generator": generator},
        lambda generator: {"generator": generator, "num_images_per_prompt": 2},
        lambda generator: {"generator": [generator] * 2, "num_images_per_prompt": 2},
        lambda generator: {"latents": torch.randn(1, 4, 16, 16, generator=generator)},
        lambda generator: {
            "latents": torch.randn(1, 4, 16, 16, generator=generator.clone_state()),
            "generator": generator,
        },
    ],
)
def test_no_noise_is_used_twice_within_a_call_or_in_the_next(mini, start):
    pipe, generator, used = with_scheduler(mini, "EulerAncestralDiscrete"), seeded(0), []
    for _ in range(2):
        noise = oracle_noise(pipe, TEXT, **start(generator), **STILL)
        with Draws() as draws:
            draw(pipe, TEXT, noise)
        used += [row.flatten() for x in (noise.initial, *draws.seen) for row in x]
    assert len(used) == 2 * 7 * len(noise.initial)
    assert (torch.stack(used).corrcoef() - torch.eye(len(used))).abs().max() < 0.2


@pytest.mark.parametrize("name", ["sdxl", "flux.1-schnell"])
def test_one_generator_gives_a_batch_the_noise_that_the_pipeline_would_draw(narrow, name):
    pipe, texts = narrow(name), ["a cat", "a dog"]
    noise = oracle_noise(
        pipe, texts, generator=seeded(2), steps=0, num_inference_steps=1, height=32, width=48
    )
    own = pipe(texts, generator=seeded(2), **noise.sampling).images
    assert np.array_equal(draw(pipe, texts, noise), own)


def test_a_sampler_that_no_generator_reaches_is_named(minis):
    pipe = with_scheduler(minis("mini-sd3"), "FlowMatchEulerDiscrete", stochastic_sampling=True)
    with pytest.warns(UnseededWarning, match="torch.manual_seed"):
        job = make_job(pipe, TEXT, 0, num_inference_steps=3)
    assert job.images(job.initial) == job.images(job.initial)
    with (
        pytest.warns(UnseededWarning),
        pytest.raises(UnsupportedPipelineError, match="drawn twice"),
    ):
        prepare_noise(pipe, TEXT, "seed-pruning")
