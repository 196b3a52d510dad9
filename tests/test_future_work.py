"""The adaptive schedule and the balanced objective, through the public interface."""

import pytest
import torch

from figures.future import missing, schedule
from figures.future.__main__ import main
from figures.study import Study
from oracle_repro import (
    InputError,
    load_method,
    load_metric,
    load_prompts,
    oracle_noise,
    prepare_noise,
)
from oracle_repro.methods.calls import make_job
from oracle_repro.methods.oracle.attention import AttentionObjective
from oracle_repro.methods.oracle.objective import weakest_subject
from oracle_repro.models.borrow import borrowed
from tests.support.measures import SMALL, angle, step_error
from tests.support.pipelines import NAMES, build

PROMPTS = load_prompts("shapes-tuning")
TEXTS = [prompt.text for prompt in PROMPTS]
PAIRS = [prompt for prompt in PROMPTS if len(prompt.spec["include"]) == 2]


def test_both_are_off_by_default(mini):
    text, call = "a red circle and a blue square", {"seed": 0, "eta": 0.02, "steps": 3}
    usual = oracle_noise(mini, text, **call).latents
    for name in ("adaptive", "balanced"):
        off, on = (oracle_noise(mini, text, **call, **{name: x}).latents for x in (False, True))
        assert (torch.equal(usual, off), torch.equal(usual, on)) == (True, False)


@pytest.mark.parametrize("name", ["mini-sdxl", "mini-turbo"])
def test_adaptive_beats_ten_steps_on_average_for_half_the_evaluations(minis, name):
    fixed, adaptive = (
        prepare_noise(minis(name), TEXTS[:46], method, seed=0)
        for method in ("oracle", "oracle-adaptive")
    )
    gains = [sum(trace[-1] / trace[0] for trace in noise.traces) for noise in (fixed, adaptive)]
    assert gains[1] > gains[0]
    assert 2 * sum(adaptive.cost.evaluations.values()) <= sum(fixed.cost.evaluations.values())
    assert angle(adaptive.latents, adaptive.initial).max() < 10 * 0.005 + 1e-6


def test_adaptive_does_not_overshoot_where_the_fixed_schedule_does(mini):
    call = {"seed": 0, "eta": 1.0, "steps": 6, "measure_final": True}
    fixed = oracle_noise(mini, TEXTS[:12], **call).trace()
    adaptive = oracle_noise(mini, TEXTS[:12], adaptive=True, max_angle=1.5, **call).trace()
    assert (fixed[-1] < fixed[0]).any()
    assert (adaptive.diff(dim=0) >= 0).all()
    assert (adaptive[-1] > adaptive[0]).all()


@pytest.mark.parametrize(
    ("name", "expected"), [("sdxl", (0.025, 4, 0.05)), ("sd3.5-medium", (0.01, 1, 0.01))]
)
def test_the_adaptive_defaults_follow_the_models(narrow, name, expected):
    settings = oracle_noise(narrow(name), "a cat", adaptive=True, **SMALL).settings
    assert (settings.eta, settings.steps, settings.max_angle) == pytest.approx(expected)


@pytest.mark.parametrize("name", [NAMES[0], NAMES[2]])
def test_samples_that_stop_at_different_times_give_what_they_give_alone(narrow, name):
    pipe, texts = narrow(name, torch.float64), ["", "a cat and a dog", "a red kite"]
    call = SMALL | {"adaptive": True, "balanced": True, "steps": 3, "negative_prompt": "blur"}
    batch = oracle_noise(pipe, texts, seed=0, **call)
    assert batch.iterations[0] == 1 < min(batch.iterations[1:])
    assert torch.equal(batch.latents[0], batch.initial[0])
    for i in (1, 2):
        alone = oracle_noise(pipe, texts[i], seed=i, **call)
        assert step_error(batch.latents[[i]], alone.latents, alone.initial) < 1e-4


def strengths(pipe, texts, noise, z):
    """Each token's strength, from the whole maps."""
    with borrowed((job := make_job(pipe, texts, **noise.sampling)).model):
        maps = AttentionObjective(job, noise.settings).attention(z)
        layers = [x[..., -noise.token_weights.shape[1] :].mean(dim=1) for x in maps]
    # One token at a time, so that the weakest of one is that token's own strength.
    tokens = range(layers[0].shape[-1])
    return torch.stack(
        [weakest_subject([x[:, None, :, [t]] for x in layers]) for t in tokens], 1
    ).exp()


def test_a_strength_is_the_peak_and_a_tenth_of_the_mean_over_the_weighted_layers():
    flat, peaked = [0.2, 0.2, 0.2, 0.2], [0.0, 0.0, 0.0, 0.8]
    first = torch.tensor([flat, peaked]).T[None, None]
    silent = torch.zeros_like(first)
    # Both subjects have the same mean attention, but only one has a place of its own.
    assert weakest_subject([first, silent, silent]).exp() == pytest.approx(0.22)
    assert weakest_subject([silent, silent, first]).exp() == pytest.approx(0.44)
    assert weakest_subject([first, first.flip(-1), silent]).exp() == pytest.approx(0.82 + 0.33)


@pytest.mark.parametrize("reading", ["paper", "released"])
@pytest.mark.parametrize("name", [NAMES[0], NAMES[2]])
def test_the_balanced_objective_is_the_weakest_strength_or_with_one_subject_eq_12(
    narrow, name, reading
):
    texts = ["a cat and a dog", "a red kite", "a fox, a hen and an owl"]
    call = SMALL | {"seed": 0, "steps": 1, "reading": reading}
    noise = oracle_noise(narrow(name), texts, balanced=True, **call)
    assert noise.subjects == [["cat", "dog"], ["kite"], ["fox", "hen", "owl"]]
    found = strengths(narrow(name), texts, noise, noise.initial)
    weakest = torch.stack([found[0, [2, 5]].min(), found[2, [2, 5, 8]].min()])
    torch.testing.assert_close(noise.objective[0, [0, 2]].exp(), weakest, rtol=1e-4, atol=0)
    plain = oracle_noise(narrow(name), texts, **call)
    assert step_error(noise.latents[1], plain.latents[1], plain.initial[1]) < 1e-3


def test_balancing_raises_the_weakest_subject_which_eq_12_often_lowers(mini):
    texts = [prompt.text for prompt in PAIRS[:24]]
    lowered = {}
    for balanced in (False, True):
        noise = oracle_noise(mini, texts, seed=0, balanced=balanced)
        ends = [
            [text.split().index(w["class"]) + 1 for w in p.spec["include"]]
            for text, p in zip(texts, PAIRS, strict=False)
        ]
        before, after = (
            strengths(mini, texts, noise, z).gather(1, torch.tensor(ends)).amin(dim=1)
            for z in (noise.initial, noise.latents)
        )
        lowered[balanced] = int((after < before).sum())
    assert lowered[True] == 0 < lowered[False]


def test_a_saturated_peak_still_has_a_gradient_that_is_not_rounding(minis):
    call = {"seed": 46, "steps": 1, "balanced": True}  # here some heads attend to nothing else
    single, double = (
        oracle_noise(minis("mini-sdxl", dtype), "a cross below a circle", **call)
        for dtype in (None, "float64")
    )
    assert step_error(single.latents, double.latents, double.initial) < 0.3  # at random, 1.4


def test_subjects_can_be_named(mini):
    text = "a red circle and a blue square"
    named = oracle_noise(mini, text, seed=0, steps=1, balanced=True, subjects=["red", "blue"])
    found = oracle_noise(mini, text, seed=0, steps=1, balanced=True)
    assert (named.subjects, found.subjects) == ([["red", "blue"]], [["circle", "square"]])
    assert not torch.equal(named.latents, found.latents)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_balanced_gradient_survives_float16(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    pipe, call = build("sdxl").to(device), SMALL | {"seed": 0, "eta": 0.1, "steps": 1}
    exact = oracle_noise(pipe, "a cat and a dog", balanced=True, **call)
    pipe.to(dtype=torch.float16, silence_dtype_warnings=True)
    half = oracle_noise(pipe, "a cat and a dog", balanced=True, **call)
    assert step_error(half.latents, exact.latents, exact.initial) < 0.1


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"max_angle": 0.1}, "set adaptive too"),
        *[({"adaptive": True, "max_angle": a}, "max_angle") for a in (-1, 2, "0.1", float("nan"))],
        ({"adaptive": True, "update": "euclidean"}, "along geodesics"),
        ({"adaptive": "no"}, "true or false"),
        ({"balanced": "no"}, "true or false"),
        ({"subjects": ["ring"]}, "set balanced too"),
        *[({"balanced": True, "subjects": s}, "at least two") for s in ([], ["ring"], [["ring"]])],
        ({"balanced": True, "subjects": "ring"}, "must be a list"),
    ],
)
def test_bad_settings(mini, keywords, message):
    with pytest.raises(InputError, match=message):
        oracle_noise(mini, "a ring", **keywords)
    with pytest.raises(InputError, match=message):
        load_method("oracle-adaptive", **{"adaptive": False} | keywords)


@pytest.mark.slow
def test_the_comparison_counts_what_the_methods_do(minis, tmp_path, capsys):
    main(["mini-turbo"], True, 1, 3, tmp_path, tmp_path / "store", "cpu")
    lines = [line.split(" | ") for line in capsys.readouterr().out.splitlines()]
    rows = [line for line in lines if line[0] == "| mini-turbo"]
    assert len(rows) == 6 + 2 + 12
    assert [(tmp_path / f"future.{form}").exists() for form in ("png", "pdf")] == [True, True]
    costs = {row[1]: float(row[2]) for row in rows[8:]}
    assert (
        costs["random-rotation"] == 1 < costs["oracle-adaptive"] < costs["oracle"] < costs["reno"]
    )
    assert 2 < costs["best-of-n(n=2)"] < 2.5  # two images, and the small CLIP twice

    study = Study("mini-turbo", tmp_path / "store", "cpu")
    noise = oracle_noise(minis("mini-turbo"), TEXTS[:3], seed=0, measure_final=True)
    gain = 100 * (noise.final_objective / noise.objective[0] - 1).mean()
    assert schedule.rows(study, TEXTS[:3])[0][3] == f"{gain:+.2f}"

    # An image that the judge calls right has both subjects, and these prompts ask for no more.
    pairs = [prompt for prompt in PAIRS if prompt.category == "two_object"][:4]
    absent = missing.measure(study, pairs, 2)["gaussian"]
    arm = study.run(pairs, metrics=["judge"], seeds=2).arms[0]
    right = load_metric("judge").score([s.image() for s in arm.stored()], pairs * 2).per_image
    assert absent.T.ravel().tolist() == [100 - each for each in right]
    assert 0 < absent.mean() < 100
