"""Pipelines with a ControlNet or with perturbed-attention guidance."""

from functools import cache
from inspect import signature

import diffusers
import numpy as np
import PIL.Image
import pytest
import torch

from oracle_repro import InputError, UnsupportedPipelineError, oracle_noise, prepare_noise
from oracle_repro.methods.calls import make_job
from tests.support.measures import PROMPT, SMALL, step_error
from tests.support.pipelines import build, denoiser
from tests.support.proofs import check_oracle, check_sampler

TWO = [PROMPT, "the dog"]
A, B = (
    PIL.Image.fromarray(np.random.default_rng(seed).integers(256, size=(48, 32, 3), dtype="uint8"))
    for seed in (0, 1)
)


def control_for(unet):
    network = diffusers.ControlNetModel.from_unet(
        unet, conditioning_embedding_out_channels=(4,) * 4
    )
    for weight in network.parameters():  # a new one begins by adding nothing
        if not weight.any():
            torch.nn.init.normal_(weight, std=0.1)
    for weight in network.controlnet_cond_embedding.parameters():
        weight.data *= 3
    return network.eval()


@cache
def variant(name, suffix, dtype=torch.float32, controls=1, qk_norm=None):
    pipe, parts = build(name, **({"qk_norm": qk_norm} if "sd3" in name else {})), {}
    if "Control" in suffix:
        nets = [control_for(pipe.unet) for _ in range(controls)]
        parts["controlnet"] = nets if controls > 1 else nets[0]
    if "PAG" in suffix:
        parts["pag_applied_layers"] = "mid" if hasattr(pipe, "unet") else r"blocks\.20\."
    parts |= {"requires_safety_checker": False} if name == "sd1.5" else {}
    kind = getattr(diffusers, type(pipe).__name__.replace("Pipeline", f"{suffix}Pipeline"))
    pipe = kind(
        **{k: v for k, v in pipe.components.items() if k in signature(kind).parameters}, **parts
    ).to(dtype)
    pipe.set_progress_bar_config(disable=True)
    return pipe


CALLS = [
    ("sdxl", "ControlNet", 1, {"image": [A, B], "controlnet_conditioning_scale": 0.6}),
    ("sd1.5", "ControlNet", 1, {"image": A, "guess_mode": True, "num_images_per_prompt": 2}),
    ("sd1.5", "ControlNet", 1, {"image": A, "control_guidance_start": 0.4}),
    ("sd1.5", "ControlNet", 2, {"image": [[A, B], [B, B]], "control_guidance_end": [0.5, 1.0]}),
    ("sdxl", "ControlNet", 2, {"image": [A, B], "controlnet_conditioning_scale": [0.3, 1.0]}),
    ("sdxl", "ControlNetPAG", 1, {"image": A}),
    ("sd1.5", "ControlNetPAG", 1, {"image": A, "pag_scale": 2.0}),
    ("sdxl", "PAG", 0, {"pag_adaptive_scale": 0.005, "guidance_rescale": 0.5}),
    ("sd1.5", "PAG", 0, {"guidance_scale": 1.0}),
    ("sd1.5", "PAG", 0, {"pag_scale": 0}),
    ("sd3.5-medium", "PAG", 0, {"max_sequence_length": 16}),
    ("pixart-sigma", "PAG", 0, {"max_sequence_length": 16}),
]


@pytest.mark.parametrize(("name", "suffix", "controls", "keywords"), CALLS)
@pytest.mark.slow
def test_oracle_and_the_stepwise_sampler_follow_it(name, suffix, controls, keywords):
    scale = None if "guidance_scale" in keywords else 7.5 if name in ("sdxl", "sd1.5") else 4.5
    check_oracle(variant(name, suffix, torch.float64, controls), TWO, scale, **keywords)
    check_sampler(variant(name, suffix, controls=controls), TWO, **keywords)


def test_the_control_image_changes_the_noise_and_gives_the_default_size():
    pipe = variant("sdxl", "ControlNet")
    a, b = (oracle_noise(pipe, PROMPT, image=x, seed=0, steps=1) for x in (A, B))
    assert step_error(a.latents, b.latents, b.initial) > 1e-3
    assert (a.sampling["image"], a.latents.shape) == (A, (1, 4, 6, 4))
    for keywords, message in [
        ({}, "needs its control image"),
        ({"image": "edges.png"}, "control image cannot be read"),
        ({"image": [A, B]}, "refuses the call: .*batch size"),
    ]:
        with pytest.raises(InputError, match=message):
            oracle_noise(pipe, PROMPT, **keywords)


def test_a_search_that_samples_part_of_a_batch_keeps_each_prompts_control_image():
    pipe, call = variant("sd1.5", "ControlNet"), {"image": [A, B], "num_inference_steps": 2}
    job = make_job(pipe, TWO, 0, **call)
    alone = job.of_rows([1]).images(job.initial[1:])
    assert abs(np.array(alone, int) - job.images(job.initial)[1:]).max() <= 1


def test_a_failure_under_pag_leaves_the_attention_as_it_was():
    def fail(*_):
        raise KeyboardInterrupt

    pipe = variant("sd1.5", "PAG")
    before = denoiser(pipe).attn_processors
    for method in ("best-of-n", "seed-pruning"):
        with pipe.unet.register_forward_pre_hook(fail), pytest.raises(KeyboardInterrupt):
            prepare_noise(pipe, PROMPT, method, scorer="mini-clip", **SMALL)
        assert denoiser(pipe).attn_processors == before


def test_pag_on_sd35_is_left_to_the_methods_that_sample_as_the_pipeline_does():
    check_sampler(pipe := variant("sd3.5-medium", "PAG", qk_norm="rms_norm"), PROMPT)
    with pytest.raises(UnsupportedPipelineError, match=r"^oracle cannot .* QK normalisation"):
        oracle_noise(pipe, PROMPT, **SMALL)
    check_oracle(pipe.to(torch.float64), PROMPT, 4.5, pag_scale=0)


def test_reno_refuses_guidance_that_its_image_lacks():
    with pytest.raises(UnsupportedPipelineError, match="set pag_scale"):
        prepare_noise(variant("sdxl-turbo", "PAG"), PROMPT, "reno", **SMALL)
