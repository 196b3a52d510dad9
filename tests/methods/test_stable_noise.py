import pytest
import torch
from diffusers import DDIMInverseScheduler, DDIMScheduler

from oracle_repro import load_prompts, prepare_noise
from oracle_repro.methods.calls import make_job
from oracle_repro.methods.stable_noise import RoundTrip, instability_gradient
from oracle_repro.models.families import model_for
from oracle_repro.models.levels import descend, invert
from tests.support.pipelines import build

TEXTS = [prompt.text for prompt in load_prompts("shapes-tuning")[:6]]


def ddim(kind, pipe, output_kind):
    options = {"timestep_spacing": "leading", "clip_sample": False, "prediction_type": output_kind}
    return kind.from_config(pipe.scheduler.config, **options)


@pytest.mark.parametrize("name", ["sdxl", "sd3.5-medium"])
@torch.no_grad()
def test_sampling_and_decoding_are_the_pipelines_own(name):
    model = model_for(pipe := build(name))
    keywords = {"height": 64, "width": 64, "num_inference_steps": 4, "negative_prompt": "a dog"}
    job = make_job(pipe, "a cat", 0, **keywords)
    sampling, z = job.sampling, job.initial
    predict = model.predictor(["a cat"], sampling, sampling.guidance_scale)
    clean = descend(predict, model.output_kind, z, model.levels(4))
    # Euler's steps in σ are DDIM's.
    expected = pipe("a cat", latents=z, output_type="pt", **dict(sampling)).images
    torch.testing.assert_close(model.decode(clean, sampling), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", ["epsilon", "v_prediction"])
def test_ddim_and_its_inversion_are_diffusers_own(narrow, kind):
    def predict(x, timestep):
        return (x + timestep / 500).sin()

    pipe, start = narrow("sdxl"), torch.linspace(-2, 2, 9)
    for scheduler, walk in [(DDIMScheduler, descend), (DDIMInverseScheduler, invert)]:
        (scheduler := ddim(scheduler, pipe, kind)).set_timesteps(10)
        x = start
        for timestep in scheduler.timesteps:
            x = scheduler.step(predict(x, timestep), timestep, x).prev_sample
        torch.testing.assert_close(
            walk(predict, kind, start, model_for(pipe).levels(10)), x, rtol=1e-4, atol=1e-5
        )


def test_flow_inversion_undoes_a_flow_that_depends_on_time_alone(narrow):
    levels, z = model_for(narrow("sd3.5-medium")).levels(5), torch.linspace(-2, 2, 9)
    clean = descend(lambda x, t: t / 1000 + 0 * x, "flow", z, levels)
    assert (z - clean).min() > 0.5
    torch.testing.assert_close(invert(lambda x, t: t / 1000 + 0 * x, "flow", clean, levels), z)


def test_the_gradient_is_autograds():
    z, y = torch.randn(2, 3, 50, generator=torch.manual_seed(0))
    (1 - torch.cosine_similarity(z.requires_grad_(), y)).sum().backward()
    torch.testing.assert_close(instability_gradient(z, y), z.grad)


def test_the_update_is_annealed_sgd_with_momentum(mini, monkeypatch):
    monkeypatch.setattr(RoundTrip, "round_trip", lambda *_: lambda z: z.roll(1, 1))
    noise = prepare_noise(mini, "a ring", "stable-noise", seed=0)
    z = noise.initial.flatten(1).clone().requires_grad_()
    optimiser = torch.optim.SGD(
        [z], lr=100 / 64, momentum=0.5
    )  # SDXL's latent is 64 times as large
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 100)
    for _ in range(100):
        optimiser.zero_grad()
        (1 - torch.cosine_similarity(z, z.detach().roll(1, 1))).backward()
        optimiser.step()
        schedule.step()
    torch.testing.assert_close(noise.latents.flatten(1), z)


@pytest.mark.parametrize("model", ["mini-sdxl", "mini-sd3"])
@pytest.mark.parametrize(
    ("method", "budget"),
    [
        ("stable-noise", {"iterations": 4, "learning_rate": 2500}),
        ("stable-noise-selection", {"candidates": 4}),
    ],
)
@pytest.mark.slow
def test_stability_rises_on_a_trained_model(minis, model, method, budget):
    pipe, trip = minis(model), {"round_trip_steps": 4}
    noise = prepare_noise(pipe, TEXTS, method, seed=0, **trip, **budget)
    before, after = (sum(trace[i] for trace in noise.traces) / 6 for i in (0, -1))
    assert after > before + 0.02
    again = prepare_noise(
        pipe, TEXTS, "stable-noise-selection", latents=noise.latents, candidates=1, **trip
    )
    assert [t[0] for t in again.traces] == pytest.approx([t[-1] for t in noise.traces], abs=1e-5)
