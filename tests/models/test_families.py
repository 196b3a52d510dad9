"""Stable Diffusion 1 and 2, FLUX.1 and PixArt-Σ, on narrow copies of their true architectures."""

import re

import numpy as np
import pytest
import torch

from oracle_repro import (
    PromptWarning,
    UnsupportedPipelineError,
    compare,
    load_method,
    oracle_noise,
    prepare_noise,
)
from oracle_repro.methods.calls import make_job
from oracle_repro.methods.initno.maps import AttentionLosses
from oracle_repro.methods.registry import METHODS
from oracle_repro.models import text as text_module
from oracle_repro.models.borrow import borrowed
from oracle_repro.models.taps import read_taps
from tests.support import first_step
from tests.support.commands import ROOT
from tests.support.marks import CPU_AND_CUDA
from tests.support.measures import PROMPT, SMALL, angle, step_error
from tests.support.pipelines import FURTHER, aura_flow, build, denoiser
from tests.support.proofs import check_oracle, check_sampler

# The sampler's steps, guidance_scale, the first timestep, and the s of Eq. 11.
USUAL = {
    "sd1.5": (50, 7.5, 981, 7.5),
    "sd2.1": (50, 7.5, 981, 7.5),
    "sd-turbo": (1, 0, 999, None),
    "flux.1-dev": (28, 3.5, 1000, None),
    "flux.1-schnell": (4, 0, 1000, None),
    "pixart-sigma": (20, 4.5, 999, 4.5),
}
ONE_OF_EACH = ("sd1.5", "flux.1-dev", "pixart-sigma")


def short(name):
    return {"max_sequence_length": 32} if name[:2] in ("fl", "pi") else {}


@pytest.mark.parametrize("name", FURTHER)
def test_oracle_is_the_plain_version_on_the_pipelines_own_first_step(narrow, name):
    pipe, (steps, guidance, timestep, scale) = narrow(name, torch.float64), USUAL[name]
    noise = check_oracle(pipe, "A red cat eating lasagna!", scale)
    assert [noise.sampling[x] for x in ("num_inference_steps", "guidance_scale")] == [
        steps,
        guidance,
    ]
    job = make_job(pipe, PROMPT, **SMALL)
    assert job.model.first_step(job.sampling)[0].item() == pytest.approx(timestep)

    suffix, positions = {"sd": ("", 77), "fl": ("_2", 512), "pi": ("", 300)}[name[:2]]
    parts = (getattr(pipe, part + suffix) for part in ("tokenizer", "text_encoder"))
    read = ("a" if name == "pixart-sigma" else "A") + " red cat eating lasagna!"
    expected = first_step.token_weights(*parts, read, positions)
    # T5 keeps its norms in float32.
    assert noise.token_weights[0].tolist() == pytest.approx(expected.tolist(), abs=1e-6)


@pytest.mark.parametrize(
    ("name", "scale", "keywords"),
    [
        ("sd1.5", 3.0, {"negative_prompt": "a dog", "guidance_scale": 3.0}),
        ("sd1.5", None, {"guidance_scale": 1.0}),
        ("flux.1-dev", 2.0, {"negative_prompt": "a dog", "true_cfg_scale": 2.0}),
        ("flux.1-dev", None, {"true_cfg_scale": 2.0, "guidance_scale": 2.0}),
        ("pixart-sigma", 4.5, {"negative_prompt": "the red dog and the red cat and the dog"}),
        ("pixart-sigma", None, {"guidance_scale": 1.0}),
    ],
    ids=str,
)
@pytest.mark.slow
def test_guidance_in_a_batch_of_unequal_prompts(narrow, name, scale, keywords):
    check_oracle(narrow(name, torch.float64), [PROMPT, "a dog"], scale, **keywords, **short(name))
    check_sampler(narrow(name), [PROMPT, "a dog"], **keywords, **short(name))


@pytest.mark.parametrize("name", FURTHER)
@pytest.mark.slow
def test_the_stepwise_sampler_ends_in_the_image_of_the_pipelines_own_seed(narrow, name):
    pipe, keywords = narrow(name), SMALL | short(name) | {"num_inference_steps": 5}
    drawn = check_sampler(pipe, PROMPT, **keywords)
    sampling = oracle_noise(pipe, PROMPT, steps=0, **keywords).sampling
    own = pipe(PROMPT, generator=torch.Generator().manual_seed(3), **sampling).images
    assert np.array_equal(drawn, own)


@pytest.mark.parametrize("name", ONE_OF_EACH)
@torch.no_grad()
def test_every_layers_taps_give_the_logits_that_the_network_attends_with(narrow, name, monkeypatch):
    job = make_job(narrow(name), PROMPT, 0, **SMALL, **short(name))
    model, fused, products = job.model, torch.nn.functional.scaled_dot_product_attention, []
    text = model.join(model.encode(job.texts, job.sampling, False))

    def spy(query, key, *args, **kwargs):
        products.append(query @ key.mT / query.shape[-1] ** 0.5)
        return fused(query, key, *args, **kwargs)

    def forward():
        model.denoise(job.initial, torch.tensor(700.0), text, job.sampling)

    layers = model.layers()
    taps = [tap for layer in layers for tap in (layer.to_image, layer.to_text)]
    outputs = read_taps(forward, taps)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    forward()
    if name == "flux.1-dev":
        products = [part for x in products for part in (x[:, :, 32:, 32:], x[:, :, 32:, :32])]
    assert len(layers) == {"sd": 16, "fl": 57, "pi": 28}[name[:2]]
    for tap, expected in zip(taps, products, strict=True):
        torch.testing.assert_close(tap.logits(outputs), expected)


def test_pixarts_padding_gets_no_attention_and_initno_counts_words_from_zero(narrow):
    job = make_job(narrow("pixart-sigma"), ["cat and dog", "the cat"], 0, **SMALL)
    assert (job.subjects, job.tokens[1]) == ([[0, 2], [1]], {0: "the", 1: "cat"})
    with borrowed(job.model):
        maps, among_itself = job.attention(job.initial), job.attention(job.initial, to="image")
        losses = AttentionLosses(job, job.subjects)
        forward = lambda: job.model.denoise(job.initial, losses.timestep, losses.text, job.sampling)  # noqa: E731
        sharpened = losses.cross_maps(read_taps(forward, losses.cross_taps), losses.text["mask"])
    assert [(x[0] > 0).sum(dim=-1).unique().item() for x in maps] == [4] * 3
    assert (among_itself[0] > 0).all()
    assert (sharpened.amax(dim=(2, 3)) > 0).sum(dim=1).tolist() == [4, 3]


def test_a_method_sees_fluxs_noise_unpacked_and_the_user_packed(narrow):
    pipe = narrow("flux.1-schnell")
    noise = prepare_noise(pipe, PROMPT, lambda job: job.initial.flip(3), seed=0, **SMALL)
    unpacked = (pipe._unpack_latents(z, 64, 96, 8) for z in (noise.initial, noise.latents))
    assert torch.equal(next(unpacked).flip(3), next(unpacked))
    again = prepare_noise(pipe, PROMPT, "gaussian", latents=noise.latents, **SMALL)
    assert (again.latents.shape, again.latents.equal(noise.latents)) == ((1, 24, 64), True)


def test_t5_weighs_a_long_prompt_in_parts_and_warns_only_past_its_own_limit(narrow, monkeypatch):
    pipe, prompt = narrow("flux.1-dev", torch.float64), "the red cat and the dog " * 15
    whole = oracle_noise(pipe, prompt, steps=0, **SMALL).token_weights
    monkeypatch.setattr(text_module, "MOST_TOKENS", 500)
    torch.testing.assert_close(oracle_noise(pipe, prompt, steps=0, **SMALL).token_weights, whole)
    assert whole.count_nonzero() == 90
    with pytest.warns(PromptWarning, match="91 tokens; T5 cuts it at 32"):
        oracle_noise(pipe, prompt, steps=0, max_sequence_length=32, **SMALL)


@pytest.mark.parametrize("name", ONE_OF_EACH)
@pytest.mark.slow
def test_recomputing_and_offloading_change_nothing(name, monkeypatch):
    pipe, keywords = build(name), {"seed": 0, "steps": 1, **SMALL, **short(name)}
    expected, found = oracle_noise(pipe, PROMPT, **keywords), []
    monkeypatch.setattr("oracle_repro.models.view.free_bytes", lambda device: 0)
    found.append(oracle_noise(pipe, PROMPT, **keywords))
    assert found[0].recomputed == (name != "sd1.5")
    denoiser(pipe).enable_gradient_checkpointing()
    pipe.enable_model_cpu_offload(device="cpu")
    found.append(oracle_noise(pipe, PROMPT, **keywords))
    assert max(step_error(x.latents, expected.latents, expected.initial) for x in found) < 1e-3


@pytest.mark.parametrize("device", CPU_AND_CUDA)
@pytest.mark.parametrize(
    ("name", "dtype"), list(zip(ONE_OF_EACH, ["float16", "bfloat16", "float16"], strict=True))
)
@pytest.mark.slow
def test_in_its_published_precision(narrow, name, dtype, device):
    keywords = {"seed": 0, "steps": 1, "eta": 0.3, "num_inference_steps": 2, **SMALL, **short(name)}
    exact = oracle_noise(narrow(name), PROMPT, **keywords)
    pipe = build(name).to(device, getattr(torch, dtype), silence_dtype_warnings=True)
    half = oracle_noise(pipe, PROMPT, **keywords)
    assert angle(half.latents - half.initial, exact.latents - exact.initial).cos() > 0.95
    check_sampler(pipe, PROMPT, num_inference_steps=2, **short(name))


def test_flux_says_when_it_would_ignore_a_negative_prompt(narrow):
    with pytest.warns(PromptWarning, match="unless true_cfg_scale is above 1"):
        make_job(narrow("flux.1-dev"), PROMPT, negative_prompt="a dog")


def test_the_released_reading_is_only_for_the_models_that_its_code_has(narrow):
    with pytest.raises(UnsupportedPipelineError, match=r"oracle cannot .* only SDXL and SD3"):
        oracle_noise(narrow("sd1.5"), PROMPT, reading="released")


@pytest.mark.parametrize("name", ONE_OF_EACH)
@pytest.mark.slow
def test_a_folder_goes_through_compare_and_its_audit(name, tmp_path):
    build(
        name, **({"num_layers": 2, "num_single_layers": 1} if "flux" in name else {})
    ).save_pretrained(tmp_path / name)
    asked = {"prompts": ["a red cat"], "metrics": "saturation", "num_inference_steps": 2, **SMALL}
    asked |= {"models": tmp_path / name, "methods": ["oracle(steps=1)", lambda job: -job.initial]}
    runs = [compare(store=tmp_path / "store", controls=False, **asked) for _ in range(2)]
    assert [(x.lost, x.data["made"]["images"]) for x in runs] == [([], 3), ([], 0)]


def support_table():
    page = (ROOT / "docs" / "models.md").read_text("utf-8").partition("## Which method")[2]
    header, _, *rows = (
        line.split("|")[1:-1] for line in re.findall(r"^\|.*", page.partition("\n## ")[0], re.M)
    )
    names = [re.findall(r"`(.*?)`", cell) or ["other"] for cell in header[1:]]
    for methods, *cells in rows:
        for method in re.findall(r"`(.*?)`", methods):
            for models, cell in zip(names, cells, strict=True):
                yield from ((model, method, cell.strip()) for model in models)


# What a letter in the table asks for, and the least work that still does everything.
LETTERS = {
    "s": {"num_inference_steps": 4},
    "g": {"guidance_scale": 2.0},
    "t": {"true_cfg_scale": 2.0, "negative_prompt": ""},
    "1": {"num_inference_steps": 1},
}
BRIEF = {"redraw": {"drafts": 2, "draft_steps": 2}, "seed-pruning": {"n": 1}}


@pytest.mark.parametrize("model", dict.fromkeys(model for model, _, _ in support_table()))
@pytest.mark.slow
def test_the_table_of_the_docs_says_which_methods_serve_a_model(model, narrow_npnet):
    few = {"flux": {"num_layers": 2, "num_single_layers": 1}, "pixa": {"num_layers": 3}}
    pipe = aura_flow() if model == "other" else build(model, **few.get(model[:4], {}))
    cells = {method: cell for name, method, cell in support_table() if name == model}
    assert cells.keys() == {name for name in METHODS if not name.startswith("oracle-")}
    for name, cell in cells.items():
        kind = type(load_method(name))
        own = {"scorer": "mini-clip", "rewards": {"mini-clip": 1}, "checkpoint": narrow_npnet}
        method = load_method(name, **{k: v for k, v in own.items() if k in kind.model_fields})
        method = method.changed(**BRIEF[name]) if name in BRIEF else method.briefly()
        size = {"height": 64, "width": 64, **short(model)}
        if cell != "✓":
            with pytest.raises(UnsupportedPipelineError, match=f"^{name} cannot serve .*: .{{20}}"):
                prepare_noise(pipe, PROMPT, method, **size)
        else:
            method.check_fit(make_job(pipe, PROMPT, **size))
        if cell != "–" and model in (*FURTHER, "other"):  # the paper's have tests of their own
            steps = {} if model == "sd-turbo" else {"num_inference_steps": 3}
            for letter in cell.strip("✓"):
                steps |= LETTERS[letter]
            noise = prepare_noise(pipe, "a cat and a dog", method, seed=0, **size | steps)
            assert noise.moved[0] or method.chooses or noise.images
            if noise.images:
                again = pipe("a cat and a dog", latents=noise.latents, **noise.sampling).images
                assert abs(np.array(again, int) - noise.images).max() <= 1
        elif cell not in "✓–":
            asked = {k: v for letter in cell for k, v in LETTERS[letter].items()}
            method.check_fit(make_job(pipe, PROMPT, **size | asked))
