"""`oracle_noise` as a user calls it."""

import contextlib
import copy
import math

import pytest
import torch
from diffusers import EulerAncestralDiscreteScheduler, EulerDiscreteScheduler

from oracle_repro import NonFiniteGradientError, oracle_noise, prepare_noise
from tests.support.measures import PROMPT, SMALL, angle, step_error
from tests.support.pipelines import NAMES, build, denoiser
from theory import DIMENSIONS

FAMILIES = ["sdxl", "sd3.5-medium"]
DEVICES = [
    "cpu",
    pytest.param(
        "cuda",
        marks=[
            pytest.mark.gpu,
            pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA"),
        ],
    ),
    pytest.param(
        "mps",
        marks=[pytest.mark.gpu, pytest.mark.skipif(not torch.mps.is_available(), reason="no MPS")],
    ),
]


@pytest.mark.parametrize(
    ("name", "steps", "sampler_steps", "guidance", "single_step"),
    [
        ("sdxl", 10, 50, 7.5, 0.05),
        ("sdxl-turbo", 10, 1, 0, 0.05),
        ("sd3.5-medium", 2, 28, 4.5, 0.01),
    ],
)
def test_defaults_are_those_of_section_5_1(
    narrow, name, steps, sampler_steps, guidance, single_step
):
    noise = oracle_noise(narrow(name), PROMPT, seed=0, **SMALL)
    assert noise.objective.shape == (steps, 1)
    assert (noise.objective.diff(dim=0) > 0).all()
    assert 0.004 * steps < angle(noise.latents, noise.initial) <= 0.005 * steps
    assert noise.sampling["num_inference_steps"] == sampler_steps
    assert noise.sampling["guidance_scale"] == guidance

    once = prepare_noise(narrow(name), PROMPT, "oracle-single-step", seed=0, **SMALL)
    assert angle(once.latents, once.initial).item() == pytest.approx(single_step, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "shape"),
    [("sdxl", (4, 128, 128)), ("sdxl-turbo", (4, 64, 64)), ("sd3.5-medium", (16, 128, 128))],
)
def test_the_default_size_is_the_pipelines(name, shape):
    assert math.prod(shape) == DIMENSIONS[name]
    pipe = build(name, **({"pos_embed_max_size": 96} if "sd3" in name else {}))
    assert oracle_noise(pipe, PROMPT, steps=0).latents.shape == (1, *shape)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_batch_gives_what_each_prompt_gives_alone(narrow, name):
    prompts, negatives = [PROMPT, "the dog", PROMPT], ["", "a cat", "red"]
    batch = oracle_noise(narrow(name), prompts, negative_prompt=negatives, seed=5, steps=2, **SMALL)
    for i, (prompt, negative) in enumerate(zip(prompts, negatives, strict=True)):
        alone = oracle_noise(
            narrow(name), prompt, negative_prompt=negative, seed=5 + i, steps=2, **SMALL
        )
        assert torch.equal(batch.initial[i], alone.initial[0])
        assert torch.equal(batch.token_weights[i], alone.token_weights[0])
        assert step_error(batch.latents[i], alone.latents[0], alone.initial[0]) < 1e-3


def test_a_seed_gives_the_pipelines_own_noise(narrow):
    pipe, call = narrow("sdxl"), {"num_inference_steps": 2, "output_type": "latent", **SMALL}
    noise = oracle_noise(pipe, PROMPT, seed=3, steps=0, **SMALL)
    own = pipe(PROMPT, generator=torch.Generator().manual_seed(3), **call).images
    assert torch.equal(pipe(PROMPT, latents=noise.initial, **call).images, own)


def test_without_a_seed_the_noise_follows_torchs_generator(narrow):
    def draw():
        return oracle_noise(narrow("sdxl"), PROMPT, steps=0, **SMALL).initial

    torch.manual_seed(1)
    first, second = draw(), draw()
    torch.manual_seed(1)
    assert torch.equal(draw(), first)
    assert not torch.equal(first, second)


def test_given_latents_are_the_start_and_are_not_altered(narrow):
    expected = oracle_noise(narrow("sdxl"), PROMPT, seed=0, steps=1, **SMALL)
    latents = expected.initial.double().requires_grad_()
    noise = oracle_noise(narrow("sdxl"), PROMPT, latents=latents, steps=1, **SMALL)
    assert torch.equal(noise.latents, expected.latents)
    assert torch.equal(latents, expected.initial.double())
    assert latents.grad is None
    assert not noise.latents.requires_grad


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_the_result_goes_straight_into_the_pipeline(narrow, name, device, dtype):
    keywords = {"seed": 0, "steps": 1, "eta": 0.05, "num_inference_steps": 2, **SMALL}
    keywords |= {"negative_prompt": ["the dog"]}
    expected = oracle_noise(narrow(name), PROMPT, **keywords)
    pipe = build(name).to(device, dtype, silence_dtype_warnings=True)
    noise = oracle_noise(pipe, PROMPT, **keywords)
    assert (noise.latents.dtype, noise.latents.device.type) == (dtype, device)
    assert noise.objective.dtype == torch.float32
    # An unrelated direction would be off by √2.
    assert step_error(noise.latents, expected.latents, expected.initial) < 0.3
    image = pipe(PROMPT, latents=noise.latents, output_type="pt", **noise.sampling).images
    assert image.shape == (1, 3, 64, 96)
    assert image.isfinite().all()


def test_steps_too_small_for_bfloat16_still_add_up(narrow):
    # Each step of 0.0005 is under bfloat16's rounding, so in that dtype most would be lost.
    pipe = narrow("sdxl-turbo", torch.bfloat16)
    noise = oracle_noise(pipe, PROMPT, seed=0, eta=0.0005, steps=30, height=32, width=32)
    assert angle(noise.latents, noise.initial).item() == pytest.approx(0.015, rel=0.05)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", FAMILIES)
def test_it_works_where_gradients_are_off(narrow, name, mode):
    expected = oracle_noise(narrow(name), PROMPT, seed=0, steps=1, **SMALL)
    with mode():
        for pipe in (narrow(name), build(name)):  # made outside the mode, and inside it
            weights = list(denoiser(pipe).parameters())
            noise = oracle_noise(pipe, PROMPT, latents=expected.initial.clone(), steps=1, **SMALL)
            assert torch.equal(noise.latents, expected.latents)
            assert not torch.is_grad_enabled()
            assert all(a is b for a, b in zip(weights, denoiser(pipe).parameters(), strict=True))


def test_autocast_and_training_mode_change_nothing():
    pipe = build("sdxl", dropout=0.5)
    pipe.unet.eval()
    expected = oracle_noise(pipe, PROMPT, seed=0, steps=1, **SMALL)
    pipe.unet.train()
    with torch.autocast("cpu"):
        noise = oracle_noise(pipe, PROMPT, seed=torch.arange(1), steps=1, **SMALL)
    assert torch.equal(noise.latents, expected.latents)
    assert pipe.unet.mid_block.training


def test_trailing_timesteps_alone_do_not_make_a_turbo():
    for size, kind in [(16, EulerDiscreteScheduler), (128, EulerAncestralDiscreteScheduler)]:
        pipe = build("sdxl-turbo", sample_size=size)
        pipe.scheduler = kind.from_config(pipe.scheduler.config)
        assert oracle_noise(pipe, PROMPT, steps=0, **SMALL).sampling["guidance_scale"] == 7.5


def snapshot(pipe):
    modules = [m for part in (denoiser(pipe), pipe.text_encoder_2) for m in part.modules()]
    weights = [w for module in modules for w in module.parameters(recurse=False)]
    return {
        "modules": [(m.training, *m._forward_hooks, *m._forward_pre_hooks) for m in modules],
        "weights": [(id(w), w.requires_grad, w.grad is None, w.sum().item()) for w in weights],
        "processors": denoiser(pipe).attn_processors,
        "scheduler": repr(copy.deepcopy(vars(pipe.scheduler))),
        "attributes": {name: id(value) for name, value in vars(pipe).items()},
        "random": torch.get_rng_state().tolist(),
    }


@pytest.mark.parametrize("failure", [None, KeyboardInterrupt, NonFiniteGradientError])
@pytest.mark.parametrize("name", FAMILIES)
def test_the_pipeline_is_left_as_it_was_found(name, failure):
    pipe = build(name)
    pipe(PROMPT, num_inference_steps=2, output_type="latent", **SMALL)
    next(denoiser(pipe).parameters()).requires_grad_(False)

    def fail(module, args, output):
        if failure is KeyboardInterrupt:
            raise KeyboardInterrupt
        return output * torch.nan if failure else output

    first_layer = "conv_in" if name == "sdxl" else "pos_embed"
    denoiser(pipe).get_submodule(first_layer).register_forward_hook(fail)
    before = snapshot(pipe)
    with pytest.raises(failure) if failure else contextlib.nullcontext():
        oracle_noise(pipe, PROMPT, seed=0, steps=1, **SMALL)
    assert snapshot(pipe) == before
