"""What all the methods promise."""

import pytest
import torch

from oracle_repro import (
    InputError,
    NonFiniteGradientError,
    UnsupportedPipelineError,
    load_method,
    oracle_noise,
    prepare_noise,
)
from oracle_repro.methods.registry import METHODS
from tests.support.pipelines import NAMES, build, denoiser

TEXTS = ["a red circle and a blue square", "a green ring", "two crosses"]
# A method that is not named here runs with its own least effort.
BUDGETS = {
    "oracle": {"steps": 2},
    "oracle-single-step": {"steps": 1},
    "initno": {"rounds": 2, "iterations": 2, "final_iterations": 2},
    "stable-noise": {"iterations": 2, "round_trip_steps": 2},
    "stable-noise-selection": {"candidates": 8, "round_trip_steps": 1},
    "reno": {"iterations": 4},
    "best-of-n": {"n": 3, "num_inference_steps": 1},
    "seed-pruning": {"n": 2, "num_inference_steps": 2},
    "cfg-rejection": {"candidates": 8, "num_inference_steps": 2, "guidance_scale": 4},
    "attention-selection": {"candidates": 4, "num_inference_steps": 2, "look_at": 0.5},
    "zero-order": {"rounds": 2, "neighbours": 2, "num_inference_steps": 1},
    "redraw": {"drafts": 4, "draft_steps": 2, "num_inference_steps": 3},
}
BRIEF = {
    name: BUDGETS.get(name, load_method(name).briefly().model_dump(exclude_unset=True))
    for name in METHODS
}
MINIS = dict(zip(NAMES, ("mini-sdxl", "mini-turbo", "mini-sd3"), strict=True))
ONLY = {"reno": "sdxl-turbo", "golden-noise": "sdxl"}
# A variant of Oracle differs from it in nothing that depends on the model.
ONLY |= {name: "sdxl" for name in METHODS if name.startswith("oracle-")}
SERVED = [(name, model) for name in BRIEF for model in NAMES if ONLY.get(name, model) == model]
SERVED.remove(("redraw", "sdxl-turbo"))  # its sampler adds noise
SIZE = {"height": 64, "width": 64}


@pytest.mark.parametrize(("method", "model"), SERVED)
@pytest.mark.slow
def test_a_seed_gives_the_same_alone_and_in_a_batch(minis, method, model):
    pipe = minis(MINIS[model], "float64")  # float32's rounding grows from step to step
    batch = prepare_noise(pipe, TEXTS, method, seed=[5, 6, 7], **BRIEF[method])
    assert any(batch.moved) == (method != "gaussian")
    for i in (0, 2):
        alone = prepare_noise(pipe, TEXTS[i], method, seed=5 + i, **BRIEF[method])
        moved = (alone.latents - alone.initial).norm()
        assert (alone.latents[0] - batch.latents[i]).norm() <= 1e-3 * moved
        assert alone.traces[0] == pytest.approx(batch.traces[i], rel=1e-3)


def run_narrow(pipe, method, narrow_npnet, **keywords):
    settings = BRIEF[method] | ({"checkpoint": narrow_npnet} if method == "golden-noise" else {})
    return prepare_noise(pipe, TEXTS[:2], method, seed=0, **SIZE | settings | keywords)


@pytest.mark.parametrize(("method", "model"), SERVED)
@pytest.mark.slow
def test_it_runs_on_the_true_structure_and_leaves_it_as_it_was(
    narrow, scorers, narrow_npnet, method, model
):
    def state():
        modules = [*denoiser(pipe).modules(), *pipe.vae.modules()]
        weights = [(w.requires_grad, w.grad) for m in modules for w in m.parameters(recurse=False)]
        return (
            weights,
            str(vars(pipe.scheduler)),
            [len(m._forward_hooks) + len(m._forward_pre_hooks) for m in modules],
        )

    pipe = narrow(model)
    before = state()
    with torch.inference_mode():
        noise = run_narrow(pipe, method, narrow_npnet)
    assert state() == before
    assert any(noise.moved) == (method != "gaussian")
    call = noise.sampling | {"num_inference_steps": 1}
    assert pipe(TEXTS[:2], latents=noise.latents, **call).images[1].size == (64, 64)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("method", [name for name in BRIEF if not name.startswith("oracle-")])
@pytest.mark.slow
def test_half_precision(scorers, narrow_npnet, method, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    pipe = build(ONLY.get(method, "sdxl")).to(device, torch.float16, silence_dtype_warnings=True)
    noise = run_narrow(pipe, method, narrow_npnet)
    assert (noise.latents.dtype, pipe.vae.dtype) == (torch.float16, torch.float16)
    assert noise.latents.device.type == device
    assert any(noise.moved) == (method != "gaussian")


@pytest.mark.parametrize(
    ("method", "model", "expected"),
    [
        ("oracle", "mini-sdxl", {"denoiser": 2, "denoiser backward": 2}),
        ("oracle", "mini-sd3", {"denoiser": 4, "denoiser backward": 4}),
        ("stable-noise", "mini-sdxl", {"denoiser": 2 * 2 * (2 + 1)}),
        ("golden-noise", "mini-sdxl", {"npnet": 1}),
        ("random-rotation", "mini-sdxl", {}),
        ("best-of-n", "mini-sdxl", {"denoiser": 6, "decoder": 3, "scorer": 3}),
        (
            "reno",
            "mini-turbo",
            {
                network + way: count
                for network in ("denoiser", "decoder", "scorer")
                for way, count in [("", 4), (" backward", 3)]
            },
        ),
    ],
)
def test_evaluations_are_counted_for_each_sample(minis, method, model, expected):
    noise = prepare_noise(minis(model), TEXTS, method, seed=0, **BRIEF[method])
    assert noise.cost.evaluations == {name: 3 * count for name, count in expected.items()}


def test_oracle_is_oracle_noise(mini):
    noise = prepare_noise(mini, TEXTS, seed=1, steps=2, reading="released")
    expected = oracle_noise(mini, TEXTS, seed=1, steps=2, reading="released", measure_final=True)
    assert torch.equal(noise.latents, expected.latents)
    assert noise.traces == expected.trace().T.tolist()
    assert torch.equal(prepare_noise(mini, TEXTS, "gaussian", seed=1).latents, expected.initial)


@pytest.mark.parametrize(
    ("method", "model", "keywords", "reason"),
    [
        ("reno", "sdxl", {"num_inference_steps": 1}, "draws in one step"),
        ("reno", "sd3.5-medium", {}, "draws in one step"),
        ("reno", "sdxl-turbo", {"num_inference_steps": 4}, "num_inference_steps=1"),
        ("golden-noise", "sdxl-turbo", {}, "many-step sampling alone"),
        ("golden-noise", "sd3.5-medium", {}, "SDXL's own latents"),
        ("golden-noise", "sdxl", {"height": 128}, "images of 64×64 alone"),
        ("golden-noise", "sdxl", {"checkpoint": "mini-npnet"}, "other text encoders"),
        ("initno", "sdxl", {"height": 32}, "above 32"),
    ],
)
def test_a_model_that_it_cannot_serve_is_refused_with_the_reason(
    narrow, narrow_npnet, method, model, keywords, reason
):
    with pytest.raises(UnsupportedPipelineError, match=reason):
        run_narrow(narrow(model), method, narrow_npnet, **keywords)


@pytest.mark.parametrize(
    "method", ["initno", "stable-noise", "stable-noise-selection", "reno", "best-of-n"]
)
def test_a_broken_network_is_an_error_and_never_an_image(scorers, narrow_npnet, method):
    pipe = build("sdxl-turbo")
    pipe.unet.conv_in.weight.data.fill_(torch.nan)
    with pytest.raises(NonFiniteGradientError, match="NaN"):
        run_narrow(pipe, method, narrow_npnet)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("initno", {"subjects": "cat"}, "must be a list"),
        ("initno", {"iterations": 10**9}, "from 1 to 1000"),
        ("stable-noise", {"momentum": 1}, "momentum must be"),
        ("reno", {"rewards": {"judge": 1}}, "no differentiable metric 'judge'"),
        ("golden-noise", {"checkpoint": "absent.pth"}, "must be a file"),
        ("best-of-n", {"scorer": "vendi"}, "does not rank"),
        ("gaussian", {"eta": 1}, "has no setting eta"),
    ],
)
def test_bad_settings_need_no_model_to_be_found(method, settings, message):
    with pytest.raises(InputError, match=message):
        load_method(method, **settings)
