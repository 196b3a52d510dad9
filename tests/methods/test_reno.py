import pytest
import torch

from oracle_repro import (
    UnsupportedPipelineError,
    load_method,
    load_metric,
    load_prompts,
    prepare_noise,
)
from tests.support.pipelines import build

TEXTS = [prompt.text for prompt in load_prompts("shapes-tuning")[:8]]


def test_it_is_the_specified_update_through_the_stock_pipeline(narrow, scorers):
    pipe, size = narrow("sdxl-turbo", torch.float64), {"height": 64, "width": 64}
    noise = prepare_noise(pipe, "a cat", "reno", seed=0, iterations=4, **size)
    names = ("hpsv2.1", "imagereward", "pickscore", "clip-h")
    metrics = [load_metric(name, device="cpu", dtype="float64") for name in names]
    z = noise.initial.clone().requires_grad_()
    optimiser, seen = torch.optim.SGD([z], lr=5, momentum=0.9, nesterov=True), []
    draw = type(pipe).__call__.__wrapped__  # without its `no_grad`
    for _ in range(4):
        pixels = draw(pipe, "a cat", latents=z, output_type="pt", **noise.sampling).images
        hps, reward, pick, clip = (metric.reward(pixels, ["a cat"]) for metric in metrics)
        pick, clip = pick * metrics[2].scale, clip * metrics[3].scale
        loss = 5 * (1 - hps) + (2 - reward) + 0.05 * (30 - pick) + 0.01 * (100 - clip)
        seen.append((loss.item(), z.detach().clone()))
        penalty = z.norm() ** 2 / 2 - (z.numel() - 1) * z.norm().log()
        (z.grad,) = torch.autograd.grad(loss + 0.01 * penalty, z)
        torch.nn.utils.clip_grad_norm_(z, 0.1)
        optimiser.step()
    assert noise.traces[0][:4] == pytest.approx([9.5 - loss for loss, _ in seen], abs=1e-4)
    torch.testing.assert_close(noise.latents, min(seen)[1], atol=1e-4, rtol=0)
    assert set(noise.method.optimised()) == {*names, "hpsv2", "clip"}


def test_its_reward_rises_on_a_trained_model(minis):
    pipe, clip = minis("mini-turbo"), load_metric("mini-clip")
    method = load_method("reno", pipe, iterations=10)
    noise = prepare_noise(pipe, TEXTS, method, seed=0)
    before, after = (
        clip.score(pipe(TEXTS, latents=z, **noise.sampling).images, TEXTS).value
        for z in (noise.initial, noise.latents)
    )
    assert after > before + 0.5
    assert 0.05 * after == pytest.approx(sum(t[-1] for t in noise.traces) / 8, abs=0.005)


def test_offloading_is_refused():
    pipe = build("sdxl-turbo")
    pipe.enable_model_cpu_offload(device="cpu")
    with pytest.raises(UnsupportedPipelineError, match="turn offloading off"):
        prepare_noise(pipe, "a cat", "reno")
