"""The call takes what the pipeline takes, and prepares the noise for exactly that."""

import numpy as np
import pytest
import torch

from oracle_repro import InputError, UnsupportedPipelineError, oracle_noise, prepare_noise
from tests.support.measures import PROMPT, SMALL, step_error
from tests.support.pipelines import build
from tests.support.proofs import check_oracle, check_sampler

TWO = [PROMPT, "the dog"]
SCALES = {"sdxl": 7.5, "sd3.5-medium": 4.5, "sd1.5": 7.5, "flux.1-dev": None, "pixart-sigma": 4.5}
SHORT = {"max_sequence_length": 24}
NEGATIVE_SIZES = {"negative_original_size": (16, 8), "negative_target_size": (40, 8)}
CALLS = [
    (
        "sdxl",
        TWO,
        {"prompt_2": "a dog!", "negative_prompt": "cat", "negative_prompt_2": ["a", "b"]},
    ),
    ("sdxl", PROMPT, {"clip_skip": 1, "prompt_2": ""}),
    (
        "sdxl",
        TWO,
        {"original_size": (8, 24), "crops_coords_top_left": (3, 5), "target_size": (9, 7)},
    ),
    (
        "sdxl",
        PROMPT,
        {"negative_prompt": "", "negative_crops_coords_top_left": (1, 2), **NEGATIVE_SIZES},
    ),
    ("sdxl", PROMPT, {"timesteps": [700, 400, 30], "guidance_rescale": 0.7}),
    ("sdxl", PROMPT, {"sigmas": [5.0, 2.0, 0.4, 0.0]}),
    ("sdxl", TWO, {"num_images_per_prompt": 2, "negative_prompt": ["red", "blue"]}),
    ("sd1.5", TWO, {"num_images_per_prompt": 2, "negative_prompt": "red"}),
    ("sd3.5-medium", PROMPT, {"num_images_per_prompt": 2, "negative_prompt": "red", **SHORT}),
    (
        "sd3.5-medium",
        TWO,
        {"prompt_3": "the red dog", "clip_skip": 1, "sigmas": [0.8, 0.3], **SHORT},
    ),
    ("flux.1-dev", TWO, {"prompt_2": ["cat", "a red dog"], "sigmas": [0.9, 0.2], **SHORT}),
    ("pixart-sigma", TWO, {"timesteps": [800, 300], "num_images_per_prompt": 2, **SHORT}),
]


@pytest.mark.parametrize(("name", "prompt", "keywords"), CALLS, ids=str)
def test_a_keyword_is_followed(narrow, name, prompt, keywords):
    check_oracle(narrow(name, torch.float64), prompt, SCALES[name], **keywords)
    check_sampler(narrow(name), prompt, **keywords)


def test_each_encoder_weighs_the_text_that_it_reads(narrow):
    def weights(name, prompt, **keywords):
        return oracle_noise(narrow(name), prompt, steps=0, **SMALL, **keywords).token_weights[0]

    assert weights("sdxl", "cat", prompt_2=PROMPT).count_nonzero() == 5
    assert weights("flux.1-dev", "cat", prompt_2=PROMPT).equal(weights("flux.1-dev", PROMPT))
    mixed = weights("sd3.5-medium", "cat", prompt_3=PROMPT)
    assert mixed[:77].equal(weights("sd3.5-medium", "cat")[:77])
    assert mixed[77:].equal(weights("sd3.5-medium", PROMPT)[77:])


@pytest.mark.parametrize("name", ["sdxl", "sd3.5-medium", "pixart-sigma"])
def test_one_negative_prompt_stays_one_for_two_images_of_a_prompt(narrow, name):
    pipe, call = narrow(name), {"negative_prompt": "red", "num_inference_steps": 1, **SMALL}
    noise = oracle_noise(pipe, [PROMPT] * 2, seed=0, steps=0, **call)
    as_copies = pipe(PROMPT, num_images_per_prompt=2, latents=noise.latents, **noise.sampling)
    as_list = pipe([PROMPT] * 2, latents=noise.latents, **noise.sampling)
    assert abs(np.array(as_copies.images, int) - as_list.images).max() <= 1


def test_the_images_of_a_prompt_share_its_settings_and_count_up_their_seeds(narrow):
    pipe, texts = narrow("sdxl"), ["a cat and a dog", "a hen, a fox"]
    own = {"balanced": True, "seed": 4, "steps": 1, **SMALL}
    noise = oracle_noise(
        pipe, texts, subjects=[["cat", "dog"], ["fox", "hen"]], num_images_per_prompt=2, **own
    )
    assert noise.subjects == [["cat", "dog"]] * 2 + [["fox", "hen"]] * 2
    assert noise.initial[3].equal(oracle_noise(pipe, PROMPT, seed=7, steps=0, **SMALL).initial[0])


@torch.no_grad()
def embeddings(pipe, name, prompts):
    if name == "sd1.5":
        return {"prompt_embeds": pipe.encode_prompt(prompts, "cpu", 1, False)[0]}
    if name == "pixart-sigma":
        states, mask, *_ = pipe.encode_prompt(prompts, False, **SHORT)
        return {"prompt_embeds": states, "prompt_attention_mask": mask}
    if name == "flux.1-dev":
        states, pooled, _ = pipe.encode_prompt(prompts, **SHORT)
    else:
        states, _, pooled, _ = pipe.encode_prompt(prompts, None, None)
    return {"prompt_embeds": states, "pooled_prompt_embeds": pooled}


@pytest.mark.parametrize("name", SCALES)
@pytest.mark.slow
def test_embeddings_with_the_prompts_weights_give_the_prompts_noise(narrow, name):
    pipe = narrow(name, torch.float64)
    own = {"seed": 0, "steps": 1, "num_images_per_prompt": 2, **SMALL}
    expected = oracle_noise(pipe, TWO, **own, **(SHORT if name[0] in "fp" else {}))
    given = embeddings(pipe, name, TWO)
    noise = oracle_noise(pipe, token_weights=expected.token_weights[::2], **given, **own)
    assert step_error(noise.latents, expected.latents, expected.initial) < 1e-6
    check_sampler(
        narrow(name), None, **embeddings(narrow(name), name, TWO), num_images_per_prompt=2
    )


def test_uniform_weights_leave_out_what_is_known_to_be_no_word(narrow):
    def call(name):
        pipe = narrow(name, torch.float64)
        return check_oracle(pipe, None, SCALES[name], **embeddings(pipe, name, ["the cat"]))

    assert call("sdxl").token_weights[0].tolist() == [0] + [1] * 76
    assert call("pixart-sigma").token_weights[0].tolist() == [1, 1] + [0] * 22
    with pytest.raises(InputError, match="give token_weights"):
        call("flux.1-dev")


def test_embeddings_need_no_text_encoder_and_serve_no_method_that_needs_words():
    given = embeddings(pipe := build("sdxl"), "sdxl", [PROMPT]) | SMALL
    pipe.register_modules(text_encoder=None, text_encoder_2=None, tokenizer=None, tokenizer_2=None)
    assert prepare_noise(pipe, steps=1, **given).moved == [True]
    for method in ("initno", "best-of-n", "oracle-balanced", "oracle(weighting=impact)"):
        with pytest.raises(UnsupportedPipelineError, match=r"cannot serve .* got prompt_embeds"):
            prepare_noise(pipe, None, method, **given)


def test_a_keyword_that_only_the_pipeline_can_follow_bars_only_our_own_sampler(narrow):
    def flip(pipe, step, timestep, tensors):
        return {"latents": tensors["latents"].flip(3)}

    pipe, call = narrow("sdxl"), {"callback_on_step_end": flip, "num_inference_steps": 3, **SMALL}
    assert oracle_noise(pipe, PROMPT, steps=1, **call).sampling["callback_on_step_end"] is flip
    noise = prepare_noise(pipe, PROMPT, "best-of-n(n=2, scorer=mini-clip)", **call)
    assert noise.images == pipe(PROMPT, latents=noise.latents, **noise.sampling).images
    with pytest.raises(UnsupportedPipelineError, match=r"^cfg-rejection .* callback_on_step_end"):
        prepare_noise(pipe, PROMPT, "cfg-rejection", **call)


STATES = {"prompt": None, "prompt_embeds": torch.ones(1, 77, 24)}
EMBEDDED = STATES | {"pooled_prompt_embeds": torch.ones(1, 16)}


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"guidance": 2}, "no setting guidance, and StableDiffusionXLPipeline takes no .* mean"),
        ({"prompt_3": "a"}, "takes no keyword prompt_3"),
        ({"sampling": {"steps": 2}}, "^StableDiffusionXLPipeline takes no keyword steps"),
        ({"sampling": {"height": 64}}, "height is given twice"),
        ({"sampling": 3}, "sampling must be a dictionary"),
        ({"prompt_2": ["a", "b"]}, "prompt_2 has 2 texts for 1"),
        *[({"num_images_per_prompt": n}, "num_images_per_prompt must") for n in (0, 1.5, 10**9)],
        ({"clip_skip": "1"}, "clip_skip must be"),
        ({"clip_skip": 40}, "fails with these values of clip_skip"),
        ({"guidance_rescale": "high"}, "guidance_rescale must be a number"),
        ({"cross_attention_kwargs": 0.5}, "must be a dictionary"),
        ({"original_size": 512}, "tuple of two"),
        ({"prompt": TWO, **NEGATIVE_SIZES}, "one image at a time"),
        ({"timesteps": [9], "sigmas": [1, 0]}, "scheduler refuses timesteps and sigmas"),
        *[({"timesteps": x}, "scheduler refuses timesteps") for x in ([], "abc", 5)],
        (EMBEDDED | {"prompt": "a"}, "not both"),
        (STATES, "refuses the call: .*pooled_prompt_embeds"),
        (EMBEDDED | {"prompt_embeds": torch.ones(77, 24)}, "must have the shape"),
        (EMBEDDED | {"pooled_prompt_embeds": torch.ones(2, 16)}, "a row for each prompt"),
        (EMBEDDED | {"prompt_embeds": torch.ones(1, 77, 5)}, "fails with these values of prompt_e"),
        ({"token_weights": [1, 0]}, "must have 77 numbers"),
        ({"token_weights": [2] * 77}, "nothing to raise"),
        *[({"token_weights": x}, "finite numbers") for x in ("cat", [], [np.nan] * 77)],
        ({"generator": 3}, "must be a torch.Generator"),
        ({"generator": [torch.Generator()] * 2}, "2 generators for 1 images"),
        ({"generator": torch.Generator(), "seed": 1}, "not both"),
    ],
)
def test_a_bad_keyword_gets_a_sentence(narrow, keywords, message):
    with pytest.raises(InputError, match=message):
        oracle_noise(narrow("sdxl"), **{"prompt": PROMPT} | SMALL | keywords)
