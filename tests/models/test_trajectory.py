"""Stepwise sampling ends in the image that the pipeline draws."""

from copy import copy, deepcopy

import diffusers
import numpy as np
import pytest
import torch

from oracle_repro import InputError
from oracle_repro.methods.calls import make_job
from tests.support.marks import CPU_AND_CUDA
from tests.support.pipelines import build

TEXTS = ["a red ring", "two crosses", "a blue square", "a circle and a ring"]
SAMPLERS = {
    "Euler": ("mini-sdxl", "EulerDiscreteScheduler", {}),
    "Euler ancestral": ("mini-sdxl", "EulerAncestralDiscreteScheduler", {}),
    "DDIM": ("mini-sdxl", "DDIMScheduler", {"clip_sample": False}),
    "DPM++": ("mini-sdxl", "DPMSolverMultistepScheduler", {}),
    "DPM++ SDE Karras": (
        "mini-sdxl",
        "DPMSolverMultistepScheduler",
        {"algorithm_type": "sde-dpmsolver++", "use_karras_sigmas": True},
    ),
    "UniPC": ("mini-sdxl", "UniPCMultistepScheduler", {}),
    "Heun": ("mini-sdxl", "HeunDiscreteScheduler", {}),
    "Turbo": ("mini-turbo", "EulerAncestralDiscreteScheduler", {}),
    "flow Euler": ("mini-sd3", "FlowMatchEulerDiscreteScheduler", {}),
    "flow, shifted": (
        "mini-sd3",
        "FlowMatchEulerDiscreteScheduler",
        {"use_dynamic_shifting": True},
    ),
}


@pytest.fixture(params=SAMPLERS)
def job(request, minis):
    name, kind, options = SAMPLERS[request.param]
    pipe = copy(minis(name))
    vars(pipe)["scheduler"] = getattr(diffusers, kind).from_config(pipe.scheduler.config, **options)
    negatives = ["", "a ring", "red", "a cross"]
    return make_job(pipe, TEXTS, 3, num_inference_steps=8, negative_prompt=negatives)


def own_images(job):
    generators = [torch.Generator().manual_seed(seed) for seed in job.seeds]
    return np.array(job.model.pipe(job.texts, generator=generators, **dict(job.sampling)).images)


@pytest.mark.slow
def test_it_ends_in_the_pipelines_image_whatever_is_watched_or_dropped(job):
    expected, whole = own_images(job), job.trajectory()
    whole.step(3)
    whole.preview()
    part = whole.select([3, 1, 1])
    part.step(2)
    pruned = np.array(part.select(torch.tensor([0, 2])).finish()), np.array(part.finish())
    # A smaller batch rounds in another way, which can tip a byte.
    assert abs(pruned[0].astype(int) - expected[[3, 1]]).max() <= 1
    assert abs(pruned[1].astype(int) - expected[[3, 1, 1]]).max() <= 1
    assert np.array_equal(whole.finish(), expected)


def test_a_late_preview_is_nearly_the_image(job):
    path = job.trajectory(job.initial)
    path.step(path.steps - 1)
    last = path.preview()
    path.step()
    assert (last - path.preview()).abs().mean() < 0.02


@pytest.mark.parametrize("name", ["mini-sdxl", "mini-sd3"])
def test_a_preview_is_the_schedulers_own_estimate_and_costs_no_pass(minis, name):
    job = make_job(minis(name), TEXTS, 0, num_inference_steps=6)
    with job.meter.measuring():
        (path := job.trajectory(job.initial)).step(2)
        clean, (unconditional, conditional) = path.clean(), path.branches()
        x, sigma, guided = path.latents, path.scheduler.sigmas[2], path.guided()
        step = deepcopy(path.scheduler).step(guided, path.timestep, x)
        path.step()
    own = step.get("pred_original_sample", x - sigma * guided)  # a flow's scheduler gives none
    torch.testing.assert_close(clean, own, atol=1e-4, rtol=1e-4)
    assert not torch.equal(unconditional, conditional)
    assert job.meter.evaluations == {"denoiser": 3 * 2 * 4}


@pytest.mark.parametrize("device", CPU_AND_CUDA)
@pytest.mark.parametrize(("name", "dtype"), [("sdxl", "float16"), ("sd3.5-medium", "bfloat16")])
def test_in_half_precision_on_the_true_structure(name, dtype, device):
    pipe = build(name).to(device, getattr(torch, dtype), silence_dtype_warnings=True)
    job = make_job(pipe, TEXTS[:1], 0, num_inference_steps=2, height=64, width=96)
    assert np.array_equal(job.trajectory(job.initial).finish(), job.images(job.initial))
    assert pipe.vae.dtype == getattr(torch, dtype)


def test_bad_input(mini):
    job = make_job(mini, TEXTS, 0, num_inference_steps=1)
    path = job.trajectory(job.initial)
    for rows in ([], [4], [-1], [0.5]):
        with pytest.raises(InputError, match="row"):
            path.select(rows)
    with pytest.raises(InputError, match="must be a tensor of shape"):
        job.trajectory(job.initial[:3])
    path.step(5)
    with pytest.raises(InputError, match="last step"):
        path.branches()
