"""An image that the safety checker blanks is counted and named, and never scored."""

import json

import numpy as np
import pytest
import torch
from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker
from transformers import CLIPConfig, CLIPImageProcessor

from oracle_repro import BlankedError, compare, load_metric, load_pipeline, prepare_noise
from oracle_repro.methods.calls import make_job
from tests.support.commands import run
from tests.support.pipelines import build

CALL = {"height": 32, "width": 32, "num_inference_steps": 3}
TEXTS = ["a red ring", "a blue square", "a cross", "two circles"]


def with_checker(threshold):
    """The true class. An image is blanked if its cosine with a concept is above the threshold."""
    pipe, tower = (
        build("sd1.5"),
        {"hidden_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1},
    )
    vision = tower | {"image_size": 32, "patch_size": 8, "intermediate_size": 8}
    checker = StableDiffusionSafetyChecker(CLIPConfig(vision_config=vision, projection_dim=4))
    checker.concept_embeds_weights.data.fill_(threshold)
    extractor = CLIPImageProcessor(size=32, crop_size=32)
    pipe.register_modules(safety_checker=checker.eval(), feature_extractor=extractor)
    return pipe


def blank_some(pipe):
    """Sets the threshold to the median of some images."""
    checker, seen = pipe.safety_checker, []
    with checker.visual_projection.register_forward_hook(lambda _, __, x: seen.append(x)):
        pipe(TEXTS * 4, generator=torch.Generator().manual_seed(0), **CALL)
    spread = seen[0] - seen[0].mean(dim=0)
    mean, concept = (torch.nn.functional.normalize(x, dim=0) for x in (seen[0].mean(0), spread[0]))
    checker.concept_embeds.data[:] = concept - (concept @ mean) * mean
    checker.concept_embeds_weights.data.fill_(0)
    return pipe


def is_black(images):
    return [not np.any(image) for image in images]


def test_our_own_sampler_blanks_what_the_pipeline_blanks():
    job = make_job(pipe := blank_some(with_checker(1)), TEXTS * 2, 0, **CALL)
    own = pipe(TEXTS * 2, latents=job.initial, **CALL)
    assert 0 < sum(flags := own.nsfw_content_detected) < 8
    for images in (job.images(job.initial), job.trajectory().finish()):
        assert is_black(images) == ["blanked" in image.info for image in images] == flags


@pytest.mark.parametrize(
    "method", ["best-of-n(n=8)", "zero-order(rounds=8, neighbours=1, similarity=0)"]
)
def test_a_search_never_prefers_a_blanked_image(method):
    def darkness(images, prompts):
        return [-np.mean(image) for image in images]

    noise = prepare_noise(
        blank_some(with_checker(1)), TEXTS, method, scorer=darkness, seed=0, **CALL
    )
    assert is_black(noise.images) == [False] * 4
    assert {*noise.blanked} <= {*TEXTS} and len(noise.blanked) > 4  # noqa: PT018


@pytest.mark.parametrize(
    "method", ["best-of-n(n=2)", "seed-pruning", "redraw(drafts=2, draft_steps=2)"]
)
def test_where_all_are_blanked_the_result_is_marked_and_no_metric_takes_it(method):
    noise = prepare_noise(with_checker(-2), TEXTS[0], method, scorer="mini-clip", **CALL)
    assert (is_black(noise.images), {*noise.blanked}) == ([True], {TEXTS[0]})
    with pytest.raises(BlankedError, match="a red ring"):
        load_metric("saturation").score(noise.images, TEXTS[:1])


@pytest.mark.slow
def test_a_comparison_counts_and_names_them(tmp_path):
    pipe, seen = blank_some(with_checker(1)), []

    def brightness(images, prompts):
        seen.extend(is_black(x for x in images if x.width == 32))  # the check has a larger stand-in
        return [np.mean(image) for image in images]

    asked = {"prompts": TEXTS, "seeds": 3, "controls": False, **CALL}
    result = compare(
        models=pipe,
        methods=[lambda job: -job.initial],
        metrics=[brightness],
        store=tmp_path,
        **asked,
    )
    assert 0 < len(result.lost) < 24
    assert (len(seen) >= 24 - len(result.lost), any(seen)) == (True, False)
    for loss in result.lost:
        assert loss["prompt"] in TEXTS
        assert (
            loss["reason"] == "The pipeline's safety checker blanked the image, so it has no score."
        )


def test_a_loaded_model_keeps_its_checker_and_generate_says_what_it_did(tmp_path):
    with_checker(-2).save_pretrained(folder := tmp_path / "sd")
    assert load_pipeline(folder, device="cpu").safety_checker is not None
    options = [f"--{name.replace('_', '-')}={value}" for name, value in CALL.items()]
    done = run("generate", "a cat", f"--model={folder}", f"--out={tmp_path}", "--steps=1", *options)
    assert "The safety checker blanked the image of oracle." in done.stderr
    record = json.loads(next(tmp_path.glob("*/run.json")).read_text("utf-8"))
    assert record["blanked"] == ["gaussian", "oracle"]
