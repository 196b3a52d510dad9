"""LoRA, DoRA and quantised networks."""

import pytest
import torch

from oracle_repro import UnsupportedPipelineError, load_pipeline, oracle_noise, prepare_noise
from oracle_repro.models.state import state_of
from tests.support.measures import PROMPT, SMALL, step_error
from tests.support.pipelines import build, denoiser
from tests.support.proofs import check_oracle, check_sampler

EXTRA = 'needs `pip install -e ".[test-adapters]"`'
LoraConfig = pytest.importorskip("peft", reason=EXTRA).LoraConfig
quantization = pytest.importorskip("torchao.quantization", reason=EXTRA)

ONE_STEP = {"seed": 0, "steps": 1}


def with_lora(name, dtype=torch.float32, **options):
    pipe = build(name)
    for network, names in [(denoiser(pipe), ["to_q", "to_v"]), (pipe.text_encoder, ["v_proj"])]:
        network.add_adapter(LoraConfig(target_modules=names, init_lora_weights=False, **options))
    return pipe.to(dtype)


@pytest.mark.parametrize(
    ("name", "scale", "keywords", "options"),
    [
        ("sdxl", 7.5, {"cross_attention_kwargs": {"scale": 0.3}}, {}),
        ("sd1.5", 7.5, {}, {"use_dora": True}),
        (
            "flux.1-dev",
            None,
            {"joint_attention_kwargs": {"scale": 1.7}, "max_sequence_length": 16},
            {},
        ),
    ],
)
def test_an_adapter_at_the_calls_scale(name, scale, keywords, options):
    check_oracle(with_lora(name, torch.float64, **options), PROMPT, scale, **keywords)
    check_sampler(with_lora(name, **options), PROMPT, **keywords)


def test_the_scale_holds_for_the_token_weights_and_for_recomputed_blocks_and_is_undone():
    pipe, call = with_lora("sdxl"), ONE_STEP | SMALL
    expected, before = oracle_noise(build("sdxl"), PROMPT, **call), state_of(pipe)
    assert (
        step_error(oracle_noise(pipe, PROMPT, **call).latents, expected.latents, expected.initial)
        > 0.1
    )
    pipe.unet.enable_gradient_checkpointing()
    noise = oracle_noise(pipe, PROMPT, cross_attention_kwargs={"scale": 0}, **call)
    assert step_error(noise.latents, expected.latents, expected.initial) < 1e-3
    pipe.unet.disable_gradient_checkpointing()
    assert state_of(pipe) == before


def quantised(config, where=""):
    pipe = load_pipeline("mini-turbo", device="cpu")
    wanted = lambda layer, name: type(layer) is torch.nn.Linear and where in name  # noqa: E731
    quantization.quantize_(pipe.unet, config, wanted)
    return pipe


def test_quantised_weights_give_the_gradient_of_their_rounded_values():
    pipe, plain = (
        quantised(quantization.Int8WeightOnlyConfig()),
        load_pipeline("mini-turbo", device="cpu"),
    )
    for name, weight in pipe.unet.named_parameters():
        plain.unet.get_parameter(name).data = weight.detach().dequantize()
    noise, expected = (oracle_noise(x, "a red ring", **ONE_STEP) for x in (pipe, plain))
    assert step_error(noise.latents, expected.latents, expected.initial) < 1e-3


def climb(job):
    return (
        job.initial
        + torch.autograd.grad(job.predict(job.initial.requires_grad_()).sum(), job.initial)[0]
    )


@pytest.mark.parametrize("where", ["", "ff.net"])
def test_quantised_activations_refuse_a_gradient_and_still_sample(where):
    pipe = quantised(quantization.Int8DynamicActivationInt8WeightConfig(), where)
    for method in ("oracle", "initno", "reno", climb):
        with pytest.raises(
            UnsupportedPipelineError, match=f"No gradient passes the layer .*{where}"
        ):
            prepare_noise(pipe, "a red ring", method, seed=0)
    assert len(prepare_noise(pipe, "a red ring", "best-of-n", seed=0).images) == 1


def test_rounding_that_leaves_only_the_gradient_of_its_scale_is_refused_too():
    class Rounding(torch.nn.Linear):
        def forward(self, x):
            scale = x.abs().amax(dim=-1, keepdim=True) / 127
            return super().forward((x / scale).round() * scale)

    pipe = load_pipeline("mini-turbo", device="cpu")
    pipe.unet.mid_block.attentions[0].proj_in.__class__ = Rounding
    with pytest.raises(UnsupportedPipelineError, match=r"mid_block.attentions.0.proj_in"):
        oracle_noise(pipe, "a red ring")


def test_a_hook_that_bars_gradients_bars_no_search():
    pipe = load_pipeline("mini-sd3", device="cpu")
    pipe.transformer.enable_group_offload(torch.device("cpu"), num_blocks_per_group=1)
    assert prepare_noise(pipe, "a ring", "best-of-n", n=2, num_inference_steps=2).images
