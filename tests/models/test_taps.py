"""Where and how the attention is read."""

import pytest
import torch
from accelerate import cpu_offload
from diffusers import DDIMScheduler, DPMSolverMultistepScheduler, HeunDiscreteScheduler

from oracle_repro import UnsupportedPipelineError, oracle_noise
from oracle_repro.methods.oracle.maps import taps_for
from oracle_repro.methods.oracle.settings import READINGS
from oracle_repro.models.families import model_for
from oracle_repro.models.inputs import plan_sampling
from oracle_repro.models.taps import read_taps
from tests.support import plain
from tests.support.measures import PROMPT, SMALL, step_error
from tests.support.pipelines import NAMES, build, denoiser


@pytest.mark.parametrize("name", ["sdxl", "sd3.5-medium"])
def test_logits_are_those_that_the_network_attends_with(narrow, name, monkeypatch):
    pipe = narrow(name)
    z = oracle_noise(pipe, PROMPT, seed=0, steps=0, **SMALL).initial
    x, timestep, arguments = plain.first_call(pipe, PROMPT, z, **SMALL)
    fused, products, own = torch.nn.functional.scaled_dot_product_attention, [], []

    def spy(query, key, *args, **kwargs):
        products.append(query @ key.mT / query.shape[-1] ** 0.5)
        return fused(query, key, *args, **kwargs)

    def forward():
        denoiser(pipe)(x, timestep=timestep, **arguments)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    layers = plain.tapped_layers(pipe, released=False)
    hooks = [layer.register_forward_hook(lambda *_: own.append(products[-1])) for layer in layers]
    forward()
    for hook in hooks:
        hook.remove()

    taps = taps_for(model_for(pipe), READINGS["paper"])
    outputs = read_taps(forward, taps)
    for tap, expected in zip(taps, own, strict=True):
        logits = tap.logits(outputs)
        positions, keys = logits.shape[2:]
        assert keys == (77 if name == "sdxl" else 333)
        torch.testing.assert_close(logits, expected[:, :, :positions, -keys:])


@pytest.mark.parametrize(
    ("name", "steps", "timestep", "factor"),
    [
        ("sdxl", None, 981, 1.0),
        ("sdxl", 20, 951, 1.0),
        ("sdxl", 1, 1, 1.0),
        ("sdxl-turbo", None, 999, 0.99767),
        ("sd3.5-medium", None, 1000, 1.0),
    ],
)
def test_first_timestep_and_input(narrow, name, steps, timestep, factor):
    model = model_for(narrow(name))
    first = model.first_step(plan_sampling(model, num_inference_steps=steps))
    assert (first[0].item(), first[1]) == pytest.approx((timestep, factor), abs=1e-5)


@pytest.mark.parametrize(
    ("scheduler", "options"),
    [
        (DDIMScheduler, {}),
        (HeunDiscreteScheduler, {}),
        (DPMSolverMultistepScheduler, {"use_karras_sigmas": True}),
    ],
)
def test_first_step_follows_another_scheduler_even_after_use(scheduler, options):
    pipe = build("sdxl")
    pipe.scheduler = scheduler.from_config(pipe.scheduler.config, **options)
    pipe(PROMPT, num_inference_steps=2, output_type="latent", **SMALL)
    model = model_for(pipe)
    timestep, factor = model.first_step(plan_sampling(model, num_inference_steps=9))
    ones = torch.ones(1, 4, 8, 12)
    x, expected, _ = plain.first_call(pipe, PROMPT, ones, num_inference_steps=9, **SMALL)
    assert (timestep.item(), factor) == pytest.approx((expected.item(), x.mean().item()))


@pytest.mark.parametrize(
    ("name", "keywords", "branches"),
    [
        ("sdxl", {}, 1),
        ("sdxl", {"negative_prompt": ""}, 2),
        ("sdxl", {"reading": "released"}, 2),
        ("sdxl-turbo", {"reading": "released"}, 1),
        ("sd3.5-medium", {}, 2),
        ("sd3.5-medium", {"cfg_aware": False}, 1),
    ],
)
def test_only_the_needed_branches_and_layers_run(narrow, name, keywords, branches):
    network = denoiser(narrow(name))
    first, last = ("pos_embed", "proj_out") if "sd3" in name else ("conv_in", "up_blocks.2")
    batches = []
    with (
        network.get_submodule(first).register_forward_pre_hook(
            lambda _, args: batches.append(len(args[0]))
        ),
        network.get_submodule(last).register_forward_pre_hook(
            lambda *_: pytest.fail("ran past the last tap")
        ),
    ):
        oracle_noise(narrow(name), PROMPT, seed=0, steps=2, **SMALL, **keywords)
    assert batches == [branches] * 2


@pytest.mark.parametrize(("name", "reading"), [("sdxl", "paper"), ("sd3.5-medium", "released")])
def test_fused_projections_are_refused_until_they_are_undone(name, reading):
    pipe = build(name)
    keywords = {"seed": 0, "steps": 1, "reading": reading, **SMALL}
    before = oracle_noise(pipe, PROMPT, **keywords)
    denoiser(pipe).fuse_qkv_projections()
    with pytest.raises(UnsupportedPipelineError, match="unfuse_qkv_projections"):
        oracle_noise(pipe, PROMPT, **keywords)
    denoiser(pipe).unfuse_qkv_projections()
    assert torch.equal(oracle_noise(pipe, PROMPT, **keywords).latents, before.latents)


def test_a_processor_that_bypasses_the_key_layer_is_refused():
    pipe = build("sdxl")
    plain.tapped_layers(pipe, released=False)[1].processor = lambda attn, image, **_: image
    with pytest.raises(UnsupportedPipelineError, match="bypasses"):
        oracle_noise(pipe, PROMPT, steps=1, **SMALL)


def compile_denoiser(pipe):
    name = "transformer" if plain.is_sd3(pipe) else "unet"
    setattr(pipe, name, torch.compile(denoiser(pipe), backend="eager", fullgraph=True))


def offload_layer_by_layer(pipe):
    """What `enable_sequential_cpu_offload` does, which itself needs an accelerator."""
    for component in pipe.components.values():
        if isinstance(component, torch.nn.Module):
            cpu_offload(component, execution_device="cpu")


SETUPS = {
    "checkpointing": lambda pipe: denoiser(pipe).enable_gradient_checkpointing(),
    "model offload": lambda pipe: pipe.enable_model_cpu_offload(device="cpu"),
    "sequential offload": offload_layer_by_layer,
    "attention slicing": lambda pipe: pipe.enable_attention_slicing(),
    "compiled": compile_denoiser,
}


@pytest.mark.parametrize("reading", ["paper", "released"])
@pytest.mark.parametrize("setup", SETUPS)
@pytest.mark.parametrize("name", [NAMES[0], NAMES[2]])
@pytest.mark.slow
def test_memory_and_speed_settings_change_nothing(name, setup, reading):
    pipe = build(name)
    keywords = {"seed": 0, "steps": 2, "reading": reading, **SMALL}
    expected = oracle_noise(pipe, PROMPT, **keywords)
    SETUPS[setup](pipe)
    noise = oracle_noise(pipe, PROMPT, **keywords)
    assert step_error(noise.latents, expected.latents, expected.initial) < 1e-3


def test_sd3_without_qk_normalisation_reads_the_projections():
    noise = oracle_noise(build("sd3.5-medium", qk_norm=None), PROMPT, seed=0, **SMALL)
    assert noise.objective[1] > noise.objective[0]
