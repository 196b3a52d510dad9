"""A pipeline without a family serves the methods that only sample."""

import diffusers
import numpy as np
import pytest
import torch

from oracle_repro import (
    InputError,
    UnseededWarning,
    UnsupportedPipelineError,
    compare,
    load_pipeline,
    prepare_noise,
)
from oracle_repro.methods.calls import make_job
from tests.support.commands import run
from tests.support.measures import PROMPT, SMALL
from tests.support.pipelines import aura_flow, build

TWO = [PROMPT, "the dog"]


def flux_control():
    """It takes its noise packed, first draws other noise for its image, and joins the two."""
    parts = build("flux.1-dev", num_layers=1, num_single_layers=1, in_channels=128, out_channels=64)
    names = ("scheduler", "vae", "text_encoder", "tokenizer", "text_encoder_2", "tokenizer_2")
    pipe = diffusers.FluxControlPipeline(*(getattr(parts, x) for x in names), parts.transformer)
    return (
        pipe,
        {"control_image": list(torch.rand(2, 3, 64, 96)), "max_sequence_length": 16},
        (24, 64),
    )


def kontext():
    """Its first argument is an image."""
    parts = build("flux.1-dev", num_layers=1, num_single_layers=1).components
    return diffusers.FluxKontextPipeline(**parts), {"max_area": 64 * 96}, (24, 64)


def pixart_alpha():
    """It would snap the size to a bin, and fails on a negative prompt of None."""
    return (
        diffusers.PixArtAlphaPipeline(**build("pixart-sigma", num_layers=2).components),
        {},
        (4, 8, 12),
    )


def latent_consistency():
    """It takes no negative prompt, and adds noise at each step."""
    parts = build("sd1.5", time_cond_proj_dim=8).components
    parts["scheduler"] = diffusers.LCMScheduler()
    return (
        diffusers.LatentConsistencyModelPipeline(**parts, requires_safety_checker=False),
        {},
        (4, 8, 12),
    )


@pytest.mark.parametrize(
    "make",
    [
        lambda: (aura_flow(), {}, (4, 8, 12)),
        flux_control,
        kontext,
        pixart_alpha,
        latent_consistency,
    ],
)
def test_best_of_n_keeps_a_noise_that_draws_its_image_again(make):
    pipe, keywords, shape = make()
    call = {"seed": 0, "num_inference_steps": 2, "scorer": "mini-clip", "n": 3, **SMALL, **keywords}
    noise = prepare_noise(pipe, TWO, "best-of-n", **call)
    assert (noise.latents.shape, noise.cost.evaluations["decoder"]) == ((2, *shape), 6)
    drawn = [
        pipe(prompt=TWO, latents=z, **noise.sampling).images
        for z in (noise.latents, -noise.latents)
    ]
    assert [np.array_equal(x, noise.images) for x in drawn] == [True, False]


def test_the_other_methods_and_a_plug_in_say_what_is_missing():
    for method in ("oracle", "redraw", lambda job: job.predict(job.initial)):
        with pytest.raises(UnsupportedPipelineError, match="AuraFlowPipeline can only be sampled"):
            prepare_noise(aura_flow(), PROMPT, method, **SMALL)


def test_a_pipeline_that_ignores_its_latents_is_refused():
    class Deaf(diffusers.AuraFlowPipeline):
        def prepare_latents(self, *arguments):
            return super().prepare_latents(*arguments[:-1])

    with pytest.raises(UnsupportedPipelineError, match="do not set the noise"):
        make_job(Deaf(**aura_flow().components), PROMPT, **SMALL)


def test_the_pipelines_own_refusal_is_one_sentence():
    with pytest.raises(InputError, match=r"FluxControlPipeline refuses the call: .*format"):
        make_job(flux_control()[0], PROMPT, **SMALL)


def test_what_a_pipeline_might_get_wrong_in_silence_is_refused():
    with pytest.raises(InputError, match="repeat each prompt"):
        make_job(aura_flow(), TWO, num_images_per_prompt=2, **SMALL)
    with pytest.raises(InputError, match="multiple of 16"):
        make_job(kontext()[0], PROMPT, height=72)


def test_noise_from_no_generator_is_named():
    class Careless(diffusers.AuraFlowPipeline):
        def encode_prompt(self, **keywords):
            torch.randn(1)
            return super().encode_prompt(**keywords)

    with pytest.warns(UnseededWarning):
        make_job(Careless(**aura_flow().components), PROMPT, **SMALL)


def test_a_folder_of_one_is_checked_and_compared(tmp_path):
    aura_flow().save_pretrained(folder := tmp_path / "aura")
    assert type(load_pipeline(folder, device="cpu")) is diffusers.AuraFlowPipeline
    asked = {"prompts": ["a ring"], "metrics": "saturation", "num_inference_steps": 2, **SMALL}
    methods = ["best-of-n(n=2, scorer=mini-clip)", "oracle"]
    result = compare(
        models=folder, methods=methods, store=tmp_path / "store", controls=False, **asked
    )
    assert (result.lost, len(result.costs)) == ([], 2)
    assert "oracle cannot serve" in result.data["left_out"][0]
    assert "bench times Oracle" in run("bench", f"--model={folder}", "--dry-run").stderr
