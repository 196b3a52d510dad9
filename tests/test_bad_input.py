"""Bad input to `oracle_noise` gets a specific exception whose message names the cause."""

import math

import pytest
import torch
from diffusers import LCMScheduler, StableDiffusionXLImg2ImgPipeline
from diffusers.hooks import FirstBlockCacheConfig, apply_first_block_cache
from diffusers.models.attention_processor import IPAdapterAttnProcessor2_0

from oracle_repro import (
    InputError,
    NonFiniteGradientError,
    OutOfMemoryError,
    Reading,
    UnsupportedPipelineError,
    oracle_noise,
)
from tests.support.measures import PROMPT, SMALL
from tests.support.pipelines import build, denoiser

UNIT = torch.ones(1, 4, 8, 12)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        *[({"eta": eta}, "eta must be") for eta in (-0.1, math.nan, math.inf, "0.1")],
        ({"eta": 2}, "eta, an angle"),
        ({"rate": 2}, "oracle has no setting rate"),
        ({"compile": "no"}, "true or false"),
        ({"eta": math.inf, "update": "euclidean-raw"}, "eta must be"),
        *[({"steps": steps}, "steps must be") for steps in (-1, 2.5, True, 10**9)],
        *[({"guidance_scale": scale}, "guidance_scale") for scale in (-1, math.nan)],
        *[({"num_inference_steps": n}, "num_inference_steps") for n in (0, 1000)],
        ({"height": 100}, "multiple of 8"),
        *[({"width": width}, "width must be") for width in (0, 10**6, 64.0)],
        ({"reading": "authors"}, "paper, released"),
        ({"update": "adam"}, "geodesic"),
        ({"weighting": None}, "impact, uniform"),
        *[({"prompt": prompt}, "prompt must be") for prompt in (None, [], ["a", 1], b"a")],
        ({"prompt": "caf\udce9"}, "UTF-8"),
        ({"negative_prompt": ["a", "b"]}, "2 texts for 1 prompts"),
        *[({"seed": seed}, "seed must be") for seed in (-1, 0.5, 2**64, [None])],
        ({"seed": [1, 2]}, "2 seeds for 1 images"),
        ({"seed": 0, "latents": UNIT}, "not both"),
        ({"latents": UNIT[0]}, r"shape \(1, 4, 8, 12\)"),
        ({"latents": UNIT.mT}, r"height 64 and width 96, not \(1, 4, 12, 8\)"),
        ({"latents": UNIT, "prompt": ["a", "b"]}, r"shape \(2, 4, 8, 12\)"),
        ({"latents": UNIT.long()}, "floating-point"),
        *[({"latents": k * UNIT}, "unit-variance") for k in (0, 13.16, math.nan)],
    ],
)
def test_arguments(narrow, keywords, message):
    with pytest.raises(InputError, match=message):
        oracle_noise(narrow("sdxl"), **({"prompt": PROMPT} | SMALL | keywords))


@pytest.mark.parametrize(("height", "message"), [(72, "multiple of 16"), (2048, "16 to 1024")])
def test_sd3_sizes_must_fit_its_patches_and_its_table_of_positions(narrow, height, message):
    with pytest.raises(InputError, match=message):
        oracle_noise(narrow("sd3.5-medium"), PROMPT, height=height)


@pytest.mark.parametrize("choice", [{"up_block": 5}, {"timestep": -5}, {"filler_weight": math.nan}])
def test_a_reading_of_ones_own(choice):
    with pytest.raises(InputError, match=next(iter(choice))):
        Reading(**choice)


def test_more_steps_than_the_scheduler_has():
    pipe = build("sdxl")
    pipe.scheduler = LCMScheduler.from_config(pipe.scheduler.config)
    with pytest.raises(InputError, match="scheduler refuses num_inference_steps"):
        oracle_noise(pipe, PROMPT, num_inference_steps=60, **SMALL)


@pytest.mark.parametrize(
    "setup",
    [
        lambda network: network.enable_group_offload(torch.device("cpu"), num_blocks_per_group=1),
        lambda network: network.enable_layerwise_casting(torch.float8_e4m3fn, torch.float32),
        lambda network: apply_first_block_cache(network, FirstBlockCacheConfig()),
    ],
    ids=["group offload", "layerwise casting", "cache"],
)
def test_hooks_that_gradients_cannot_pass(setup):
    pipe = build("sd3.5-medium")
    setup(denoiser(pipe))
    with pytest.raises(UnsupportedPipelineError, match="enable_model_cpu_offload"):
        oracle_noise(pipe, PROMPT, **SMALL)


def test_other_pipelines(narrow):
    for other in ("sdxl", StableDiffusionXLImg2ImgPipeline(**narrow("sdxl").components)):
        with pytest.raises(UnsupportedPipelineError, match=f"not a {type(other).__name__}"):
            oracle_noise(other, PROMPT)


def test_a_pipeline_without_a_text_encoder():
    pipe = build("sdxl")
    pipe.text_encoder = None
    with pytest.raises(UnsupportedPipelineError, match="no text_encoder"):
        oracle_noise(pipe, PROMPT)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mid_block_type": None}, "lacks cross-attention"),
        ({"down_block_types": ["DownBlock2D"] * 3}, "lacks cross-attention"),
    ],
)
def test_a_unet_without_the_tapped_layers(changes, message):
    with pytest.raises(UnsupportedPipelineError, match=message):
        oracle_noise(build("sdxl", **changes), PROMPT, **SMALL)


def test_an_ip_adapter():
    pipe = build("sdxl")
    pipe.unet.set_attn_processor(IPAdapterAttnProcessor2_0(8, 24))  # as loading one does
    with pytest.raises(UnsupportedPipelineError, match="unload_ip_adapter"):
        oracle_noise(pipe, PROMPT)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda pipe: pipe.unet.conv_in.bias.data.fill_(math.nan), "weight conv_in.bias"),
        (
            lambda pipe: pipe.text_encoder.final_layer_norm.bias.data.fill_(math.nan),
            "text encoders",
        ),
        (lambda pipe: pipe.to(torch.float16).unet.conv_in.weight.data.fill_(6e4), "in bfloat16"),
    ],
)
def test_a_non_finite_gradient_names_its_cause(damage, cause):
    pipe = build("sdxl")
    damage(pipe)
    with pytest.raises(NonFiniteGradientError, match=cause):
        oracle_noise(pipe, PROMPT, seed=0, **SMALL)


def raising(error):
    def hook(*_):
        raise error

    return hook


@pytest.mark.parametrize(
    "hook",
    [
        lambda *_: torch.empty(2**60, dtype=torch.uint8),  # the CPU allocator's real refusal
        raising(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")),
        raising(RuntimeError("MPS backend out of memory (MPS allocated: 17.1 GB)")),
    ],
)
def test_out_of_memory_says_what_to_lower(narrow, hook):
    with (
        narrow("sdxl").unet.mid_block.register_forward_pre_hook(hook),
        pytest.raises(OutOfMemoryError, match="lower the number of prompts"),
    ):
        oracle_noise(narrow("sdxl"), PROMPT, **SMALL)


def test_other_failures_are_not_called_out_of_memory(narrow):
    with (
        narrow("sdxl").unet.register_forward_pre_hook(raising(RuntimeError("something else"))),
        pytest.raises(RuntimeError, match="something else"),
    ):
        oracle_noise(narrow("sdxl"), PROMPT, **SMALL)
