"""The fast path gives what the equations give when they are written plainly."""

import pytest
import torch

from oracle_repro import oracle_noise
from tests.support import plain
from tests.support.measures import PROMPT, SMALL, step_error
from tests.support.pipelines import NAMES, build

PAPER_SAMPLING = {
    "sdxl": {"num_inference_steps": 50, "guidance_scale": 7.5},
    "sdxl-turbo": {"num_inference_steps": 1, "guidance_scale": 0.0},
    "sd3.5-medium": {"num_inference_steps": 28, "guidance_scale": 4.5},
}


def check(pipe, name, prompt=PROMPT, sampling=None, eta=0.02, **settings):
    sampling = SMALL | (sampling or {})
    noise = oracle_noise(
        pipe, prompt, seed=1, eta=eta, steps=2, measure_final=True, **sampling, **settings
    )

    released = settings.get("reading") == "released"
    weights = plain.token_weights(pipe, prompt, released, settings.get("weighting") == "uniform")
    objective = plain.make_objective(
        pipe,
        prompt,
        noise.initial,
        weights,
        released,
        conditional=settings.get("cfg_aware") is False,
        **(PAPER_SAMPLING[name] | sampling),
    )
    z, values = plain.optimise(objective, noise.initial, eta, 2, settings.get("update", "geodesic"))

    assert noise.token_weights[0].tolist() == pytest.approx(weights.tolist(), abs=1e-9)
    assert noise.trace()[:, 0].tolist() == pytest.approx([*values, objective(z).item()], rel=1e-6)
    # diffusers keeps its RMS norm and its schedules in float32, which sets this floor.
    assert step_error(noise.latents, z, noise.initial) < 1e-5


@pytest.mark.parametrize("reading", ["paper", "released"])
@pytest.mark.parametrize("name", NAMES)
def test_each_model_in_each_reading(narrow, name, reading):
    check(narrow(name, torch.float64), name, reading=reading)


@pytest.mark.parametrize("name", ["sdxl", "sd3.5-medium"])
@pytest.mark.parametrize(
    "case",
    [
        {"sampling": {"negative_prompt": "a dog"}},
        {"sampling": {"negative_prompt": ""}},
        {"sampling": {"negative_prompt": "a dog"}, "reading": "released"},
        {"sampling": {"guidance_scale": 1.0}},
        {"sampling": {"guidance_scale": 0.5}},
        {"sampling": {"num_inference_steps": 7, "height": 80, "width": 48}},
        {"prompt": "wow!!! the cat"},
        {"prompt": "wow!!! the cat", "reading": "released"},
        {"weighting": "uniform"},
        {"update": "euclidean"},
        {"update": "euclidean-raw", "eta": 0.5},
        {"cfg_aware": False},
    ],
    ids=str,
)
@pytest.mark.slow
def test_sampling_keywords_and_ablations(narrow, name, case):
    check(narrow(name, torch.float64), name, **case)


def test_turbo_with_guidance_and_four_steps(narrow):
    sampling = {"guidance_scale": 2.0, "num_inference_steps": 4}
    check(narrow("sdxl-turbo", torch.float64), "sdxl-turbo", sampling=sampling)


def test_sdxl_that_encodes_the_empty_prompt():
    pipe = build("sdxl").to(torch.float64)
    pipe.register_to_config(force_zeros_for_empty_prompt=False)
    check(pipe, "sdxl")


def test_sdxl_that_takes_the_guidance_scale_as_an_input():
    check(build("sdxl", time_cond_proj_dim=8).to(torch.float64), "sdxl")


@pytest.mark.parametrize("reading", ["paper", "released"])
def test_sd3_without_t5(reading):
    pipe = build("sd3.5-medium").to(torch.float64)
    pipe.register_modules(text_encoder_3=None, tokenizer_3=None)
    check(pipe, "sd3.5-medium", reading=reading)
