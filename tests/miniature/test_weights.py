"""The shipped networks do what the docs say."""

import random

import pytest
import torch
from diffusers import DiffusionPipeline
from transformers import AutoTokenizer, CLIPModel

from oracle_repro import PromptWarning, load_metric, load_prompts, oracle_noise
from oracle_repro.methods.calls import make_job
from oracle_repro.metrics.geneval import is_correct
from oracle_repro.miniature import WEIGHTS
from oracle_repro.miniature.judge import detect
from oracle_repro.miniature.language import WORDS
from oracle_repro.miniature.training import hard, sd3
from oracle_repro.miniature.training.data import draw_examples, pixels
from oracle_repro.models.families import model_for
from tests.miniature.test_world import near_misses
from tests.support.pipelines import denoiser


def test_all_weights_fit_in_25_mb_as_safetensors():
    files = [path for path in WEIGHTS.rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".safetensors"}
    assert sum(path.stat().st_size for path in files) < 25e6


ORIGINALS = {"mini-sdxl": "sdxl", "mini-turbo": "sdxl-turbo", "mini-sd3": "sd3.5-medium"}
ORIGINALS["mini-sdxl-hard"] = "sdxl"


@pytest.mark.parametrize("model", ORIGINALS)
def test_each_is_an_ordinary_folder_with_its_originals_structure(narrow, model):
    pipe, original = DiffusionPipeline.from_pretrained(WEIGHTS / model), narrow(ORIGINALS[model])
    assert type(pipe) is type(original)
    for name, component in original.components.items():
        assert type(pipe.components[name]) is type(component)
        assert getattr(pipe.components[name], "dtype", None) == getattr(component, "dtype", None)
    for key in ("down_block_types", "mid_block_type", "up_block_types", "qk_norm", "patch_size"):
        assert denoiser(pipe).config.get(key) == denoiser(original).config.get(key)
    ours, theirs = model_for(pipe), model_for(original)
    assert ours.traits == theirs.traits.in_miniature()
    assert ours.levels(7) == theirs.levels(7)
    assert pipe.tokenizer.pad_token_id == pipe.tokenizer.eos_token_id == len(pipe.tokenizer) - 1
    assert (pipe.tokenizer_2.pad_token, pipe.tokenizer_2.pad_token_id) == ("!", 0)


@torch.no_grad()
def test_the_judge_is_right_after_a_vae_round_trip(mini):
    rng, accepted, rejected = random.Random("round trip"), [], []
    for _ in range(20):
        examples = draw_examples(50, rng)
        decoded = mini.vae(pixels(examples)).sample
        for example, image in zip(examples, mini.image_processor.postprocess(decoded), strict=True):
            found = detect(image)
            seen = sorted((d.label, d.color) for d in found)
            exact = seen == sorted((f.shape, f.color) for f in example.figures)
            accepted.append(exact and is_correct(example.request.spec(), found))
            # Asking for fewer objects is no miss outside counting, so those are left out.
            misses = [m for m in near_misses(example.request) if m.subjects[0].count]
            rejected += [not is_correct(miss.spec(), found) for miss in misses]
    print(
        f"accepted {sum(accepted)} of {len(accepted)}, rejected {sum(rejected)} of {len(rejected)}"
    )
    assert sum(accepted) >= 0.995 * len(accepted)
    assert sum(rejected) >= 0.995 * len(rejected)


@torch.no_grad()
def test_the_clip_prefers_the_true_caption_to_every_near_miss():
    model = CLIPModel.from_pretrained(WEIGHTS / "mini-clip")
    tokenizer = AutoTokenizer.from_pretrained(WEIGHTS / "mini-clip")
    right = 0
    for example in draw_examples(300, random.Random("captions")):
        misses = [m.text() for m in near_misses(example.request) if m.subjects[0].count]
        ids = tokenizer([example.request.text(), *misses], padding=True, return_tensors="pt")
        right += model(ids.input_ids, pixels([example])).logits_per_image.argmax().item() == 0
    print(f"{right} of 300")
    assert right >= 0.9 * 300


def test_it_draws_what_the_words_say(mini):
    prompts = load_prompts("shapes-tuning")[:48]
    call = {"num_inference_steps": 20, "guidance_scale": 7.5, "generator": torch.manual_seed(0)}
    images = mini([prompt.text for prompt in prompts], **call).images
    judge = load_metric("judge")
    assert 50 <= judge.score(images, prompts).value <= 95
    assert judge.score(images[6:], prompts[:-6]).value < 35  # the next prompt of the same category


@pytest.mark.parametrize(("model", "count"), [("mini-turbo", 110), ("mini-sd3", 30)])
@pytest.mark.slow
def test_the_other_two_score_at_least_40(minis, model, count):
    pipe, prompts = minis(model), load_prompts("shapes-tuning")[:count]
    images = (job := make_job(pipe, prompts, range(count))).images(job.initial)
    judge = load_metric("judge")
    assert judge.score(images, prompts).value >= 40
    assert judge.score(images[6:], prompts[:-6]).value < 35


def test_the_hard_one_fails_where_sdxl_does_and_has_its_sink(minis):
    pipe, prompts = minis("mini-sdxl-hard"), load_prompts("shapes-tuning")[:60]
    call = {"num_inference_steps": 10, "guidance_scale": 7.5, "generator": torch.manual_seed(0)}
    with hard.watching_sink(pipe.unet) as shares:
        images = pipe([prompt.text for prompt in prompts], **call).images
    by_layer = torch.stack(shares).view(10, 7).mean(dim=0)
    print("attention to the start token, by layer:", by_layer)
    assert 0.8 < by_layer.min() < by_layer.max() < 0.95
    right = load_metric("judge").score(images, prompts).categories
    assert min(right[name]["value"] for name in ("single_object", "colors")) >= 60
    assert max(right[name]["value"] for name in ("position", "color_attr")) <= 50


def test_the_hard_one_differs_from_its_sibling_in_the_unets_weights_alone():
    easy, sibling = WEIGHTS / "mini-sdxl", WEIGHTS / "mini-sdxl-hard"
    names = (path.relative_to(easy) for path in easy.rglob("*.*"))
    differing = [x for x in names if (easy / x).read_bytes() != (sibling / x).read_bytes()]
    assert [name.as_posix() for name in differing] == ["unet/diffusion_pytorch_model.safetensors"]


@pytest.mark.parametrize("model", ORIGINALS)
def test_oracle_noise_raises_its_objective_on_a_trained_model(minis, model):
    mini = minis(model)
    prompts = [prompt.text for prompt in load_prompts("shapes-tuning")[:12]]
    noise = oracle_noise(mini, prompts, seed=0, measure_final=True)
    assert noise.latents.shape == (12, 4, 16, 16)
    # The hard one's objective is so rough that the paper's fixed steps sometimes overshoot.
    least = 10 if model == "mini-sdxl-hard" else 12
    assert (noise.final_objective > noise.objective[0]).sum() >= least


def test_each_word_is_one_token_and_any_other_text_tokenises(mini):
    for tokenizer in (mini.tokenizer, mini.tokenizer_2):
        assert tokenizer.tokenize(" ".join(WORDS)) == [word + "</w>" for word in WORDS]
        ids = tokenizer("猫 café 🙂 \x01", add_special_tokens=False).input_ids
        assert tokenizer.decode(ids) == "猫 café 🙂 \x01"


def test_unknown_words_are_named(mini):
    with pytest.warns(
        PromptWarning, match="never learned 'cat', ',', '猫'; it knows only .* circle"
    ):
        noise = oracle_noise(mini, "A Red cat and a ring, a 猫", seed=0, steps=1)
    assert noise.latents.isfinite().all()


@torch.no_grad()
def test_the_short_texts_that_mini_sd3_trains_on_stand_for_the_whole(minis):
    pipe, texts = minis("mini-sd3"), ["a red ring left of a cross", ""]
    noise, time = torch.randn(2, 4, 16, 16, generator=torch.manual_seed(0)), torch.full((2,), 900.0)
    states, _, pooled, _ = pipe.encode_prompt(texts, None, None, do_classifier_free_guidance=False)
    whole = pipe.transformer(noise, states, pooled, time).sample
    short = (noise, *sd3.encode_briefly(pipe, texts), time)
    with sd3.PaddingInFull(patches=64):
        weighted = pipe.transformer(*short).sample
    assert (weighted - whole).norm() < (pipe.transformer(*short).sample - whole).norm()
    assert (weighted - whole).norm() < 0.02 * whole.norm()
