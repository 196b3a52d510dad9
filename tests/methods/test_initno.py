import math

import numpy as np
import pytest
import torch
from skimage.filters import threshold_otsu
from torch.nn import functional

from oracle_repro import InputError, PromptWarning, load_prompts, prepare_noise
from oracle_repro.methods.calls import make_job
from oracle_repro.methods.initno import losses, maps, search
from oracle_repro.methods.initno.maps import AttentionLosses, Losses
from oracle_repro.methods.subjects import subject_positions
from tests.support.pipelines import build, denoiser, text_of


def subjects(pipe, prompt, chosen=None):
    clip = text_of(pipe).lead
    return [clip.labels(prompt)[i] for i in subject_positions(clip, prompt, chosen)]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("a photo of a cat and a rabbit", "cat rabbit"),
        ("A red colored car.", "car"),
        ("a photo of a teddy bear left of a purple hot dog", "bear dog"),
        ("A cat eating lasagna on the top of a tall building", "cat lasagna building"),
        ("two red rings above a ring", "rings ring"),
        ("a car parked near a bed, highly detailed", "car bed"),
        ("a dog " + "and " * 80 + "a cat", "dog"),
        ("a dog chases a red and white ball, a bus stops", "dog ball bus"),
        ("of the !", ""),
    ],
)
def test_subjects_are_the_heads_of_noun_phrases(narrow, prompt, expected):
    assert subjects(narrow("sdxl"), prompt) == expected.split()


def test_the_rule_finds_genevals_own_objects(narrow, data):
    clip = text_of(narrow("sdxl")).lead
    for prompt in load_prompts(data / "geneval-prompts.jsonl"):
        words = [
            prompt.text[: clip.tokens(prompt.text).spans[i][1]].split()[-1]
            for i in subject_positions(clip, prompt.text, None)
        ]
        wanted = sorted(w["class"].split()[-1] for w in prompt.spec["include"])
        assert len(words) == len(wanted)
        assert all(map(str.startswith, sorted(words), wanted))


def test_a_user_can_choose_the_subjects(narrow, mini):
    pipe, prompt = narrow("sdxl"), "A Teddy bear and an axolotl in a cathedral"
    assert subjects(pipe, prompt, ["teddy bear", "Axolotl", 2]) == ["bear", "l", "Teddy"]
    for wrong, message in [(["cat"], "'cat' is not in"), ([40], "position must be")]:
        with pytest.raises(InputError, match=message):
            subjects(pipe, prompt, wrong)
    with pytest.warns(PromptWarning, match="no subject in 'a ring'"):
        noise = prepare_noise(
            mini,
            ["a ring", "a red ring"],
            "initno",
            subjects=[[], ["red"]],
            rounds=1,
            final_iterations=1,
        )
    assert torch.equal(noise.latents[0], noise.initial[0])
    assert [d["subjects"] for d in noise.details] == [[], ["red"]]


def test_the_losses_on_maps_whose_answers_are_known():
    spike = torch.zeros(1, 5, 5)
    spike[0, 2, 2] = 1
    taps = torch.tensor([0, 0.2119, 0.5761, 0.2119, 0])
    assert losses.smooth(spike)[0, 1:4, 1:4] == pytest.approx(taps.outer(taps)[1:4, 1:4], abs=1e-4)
    assert losses.cross_loss(torch.cat([0.9 * spike, 0.6 * spike])) == pytest.approx(0.4)
    assert losses.self_loss(torch.cat([spike, spike])) == pytest.approx(0.5, abs=1e-5)
    assert losses.self_loss(torch.cat([spike, spike, spike.roll(1, 1)])) == pytest.approx(
        0.5 / 3, abs=1e-5
    )
    assert losses.self_loss(spike) == 0

    region = 0.3 * torch.rand(1, 5, 5, generator=torch.manual_seed(0)) * 0.1
    region[0, 2, 2:4] = torch.tensor([0.9, 0.6])
    assert losses.clean_loss(region) == 0
    region[0, 1, 1] = 0.7  # touches the region at a corner only
    assert losses.clean_loss(region) == pytest.approx(0.7)
    assert losses.kl_divergence(torch.ones(3), torch.ones(3)) == pytest.approx((math.e - 1) / 2)


def test_otsus_threshold_is_scikit_images():
    for values in np.random.default_rng(0).beta(0.4, 1, (20, 256)) * 255:
        assert losses.otsu(torch.tensor(values)) == threshold_otsu(values.astype(np.uint8))


@pytest.mark.parametrize(
    ("name", "size", "layers"),
    [("sdxl", (1024, 128), 60), ("sdxl-turbo", (136, 64), 60), ("sd3.5-medium", (512, 64), 24)],
)
@torch.no_grad()
def test_the_maps_are_the_networks_own_attention(monkeypatch, name, size, layers):
    job = make_job(build(name), "a cat", 0, height=size[0], width=size[1])
    model, sampling, z, evaluate = job.model, job.sampling, job.initial, AttentionLosses(job, [[2]])
    cells, to_text, to_image, outputs = math.prod(evaluate.grid), [], [], {}
    fused = functional.scaled_dot_product_attention

    def watch(q, k, v, **options):
        logits = (q @ k.mT / q.shape[-1] ** 0.5)[0, :, :cells]
        if name == "sd3.5-medium" and k.shape[2] > cells:
            to_image.append(logits[..., :cells].softmax(-1).mean(0))
            to_text.append(logits[..., cells : cells + 77].softmax(-1).mean(0))
        elif name != "sd3.5-medium" and q.shape[2] == cells:
            (to_text if k.shape[2] == 77 else to_image).append(logits.softmax(-1).mean(0))
        return fused(q, k, v, **options)

    for tap in evaluate.cross_taps + evaluate.self_taps:
        for module in (tap.query, *tap.keys):
            module.register_forward_hook(lambda m, _, output: outputs.update({m: output}))
    monkeypatch.setattr(functional, "scaled_dot_product_attention", watch)
    model.denoise(z, evaluate.timestep, evaluate.text, sampling)
    assert len(to_text) == len(to_image) == layers

    def pool(columns):
        return functional.adaptive_avg_pool2d(
            columns.T.reshape(-1, *evaluate.grid), evaluate.pooled
        )

    cross = (100 * pool(sum(to_text) / layers)[1:76]).softmax(0)
    torch.testing.assert_close(evaluate.cross_maps(outputs)[0], cross)
    row = pool(pool(sum(to_image) / layers).flatten(1)[:, 7:8])[0]
    torch.testing.assert_close(evaluate.self_maps(outputs, 0, [3, 7])[1], row / row.sum())


def losses_on(pipe, places, rows=slice(None)):
    job = make_job(pipe, ["a cat and a dog", "a hen, a fox"], 0, height=128, width=128)
    evaluate = AttentionLosses(job, places)
    z = job.initial[rows].requires_grad_()
    total, found = evaluate(z, [0, 1][rows])
    return found, torch.autograd.grad(total, z)[0]


@pytest.mark.parametrize("model", ["sdxl", "sd3.5-medium"])
def test_overlap_counts_once_the_subjects_are_strong_and_is_each_samples_own(monkeypatch, model):
    pipe, places = build(model).to(dtype=torch.float64), [[2, 5], [2, 5]]
    faint, before = losses_on(pipe, places)
    assert [loss.self_ for loss in faint] == [0, 0]
    monkeypatch.setattr(maps, "cross_loss", lambda found: losses.cross_loss(found) - 0.6)
    strong, after = losses_on(pipe, places)
    assert 0 < strong[0].self_ != strong[1].self_ <= 0.5
    assert strong[1].total == pytest.approx(faint[1].total - 0.6 + strong[1].self_)
    assert not torch.allclose(before, after, atol=0)
    denoiser(pipe).enable_gradient_checkpointing()
    torch.testing.assert_close(
        losses_on(pipe, places, slice(1, 2))[1], after[1:], rtol=1e-3, atol=1e-8
    )


def test_its_gradient_does_not_underflow_in_float16(monkeypatch):
    pipe = build("sdxl").to(dtype=torch.float16, silence_dtype_warnings=True)
    monkeypatch.setattr(maps, "clean_loss", lambda found: 0)  # its regions can tip
    _, half = losses_on(pipe, [[2], [2]], slice(1))
    _, full = losses_on(pipe.to(dtype=torch.float32), [[2], [2]], slice(1))
    assert (half - full).norm() < 0.05 * full.norm()


def drive(method, answers):
    """Run one sample's search against scripted losses, from the noises 0, 10, 20 and so on."""
    walk, asked = method.search(10 * torch.arange(method.rounds)[:, None].expand(-1, 9).float()), []
    try:
        z = next(walk)
        while True:
            asked.append(z)
            z = walk.send((Losses(*answers(round(z[0].item() / 10)), 0), torch.ones(9)))
    except StopIteration as stop:
        return stop.value, asked


def test_the_search_restarts_stops_and_reruns_as_specified():
    method = search.InitNO(learning_rate=1e-4)
    result, asked = drive(method, lambda n: (0.1, 0.2) if n == 2 else (0.9, 0))
    assert (len(asked), result.result[0], result.succeeded) == (21, 20, True)

    # Start 1 has the least loss, but start 3 is the only one whose overlap was measured.
    result, asked = drive(method, lambda n: {1: (0.51, 0), 3: (0.4, 0.4)}.get(n, (0.9, 0)))
    assert (len(asked), asked[50][0], result.succeeded) == (100, 30, False)


@pytest.mark.parametrize("limit", [0.001, 0])
def test_the_noise_ends_within_the_limit_even_where_the_optimiser_never_gets_there(
    monkeypatch, limit
):
    monkeypatch.setattr(search, "MOST_KL_STEPS", 2)
    method = search.InitNO(
        rounds=1, iterations=1, final_iterations=3, learning_rate=0.1, kl_limit=limit
    )
    result, _ = drive(method, lambda n: (0.9, 0))
    # From a start of 0 the result is μ, and KL is μ² / 2.
    assert 0.9 * limit <= result.result[0].square() / 2 <= limit


@pytest.mark.parametrize("model", ["mini-sdxl", "mini-sd3"])
def test_its_loss_falls_on_a_trained_model_without_any_restart(minis, model):
    texts = [prompt.text for prompt in load_prompts("shapes-tuning")[:8]]
    budget = {"rounds": 1, "iterations": 1, "final_iterations": 10}
    traces = prepare_noise(minis(model), texts, "initno", seed=0, **budget).traces
    changes = [trace[-1] - trace[0] for trace in traces]
    assert sum(changes) < 0
    assert sum(change < 0 for change in changes) >= 6
