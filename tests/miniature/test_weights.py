"""The shipped networks do what the docs say."""

import random

import pytest
import torch
from diffusers import DiffusionPipeline, StableDiffusionXLPipeline
from transformers import AutoTokenizer, CLIPModel

from oracle_repro import PromptWarning, load_metric, load_prompts, oracle_noise
from oracle_repro.metrics.geneval import is_correct
from oracle_repro.miniature import WEIGHTS
from oracle_repro.miniature.judge import detect
from oracle_repro.miniature.language import WORDS
from oracle_repro.miniature.training.data import draw_examples, pixels
from tests.miniature.test_world import near_misses


def test_all_weights_fit_in_25_mb_as_safetensors():
    files = [path for path in WEIGHTS.rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".safetensors"}
    assert sum(path.stat().st_size for path in files) < 25e6


def test_it_is_an_ordinary_sdxl_folder(narrow):
    pipe, sdxl = DiffusionPipeline.from_pretrained(WEIGHTS / "mini-sdxl"), narrow("sdxl")
    assert type(pipe) is StableDiffusionXLPipeline
    for name, component in sdxl.components.items():
        assert type(pipe.components[name]) is type(component)
        assert getattr(pipe.components[name], "dtype", None) == getattr(component, "dtype", None)
    for key in ("down_block_types", "mid_block_type", "up_block_types"):
        assert pipe.unet.config[key] == sdxl.unet.config[key]
    assert torch.equal(pipe.scheduler.alphas_cumprod, sdxl.scheduler.alphas_cumprod)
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


def test_oracle_noise_raises_its_objective_on_a_trained_model(mini):
    prompts = [prompt.text for prompt in load_prompts("shapes-tuning")[:12]]
    noise = oracle_noise(mini, prompts, seed=0, measure_final=True)
    assert noise.latents.shape == (12, 4, 16, 16)
    assert (noise.final_objective > noise.objective[0]).all()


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
