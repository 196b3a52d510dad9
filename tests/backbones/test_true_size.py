"""The true architectures: their configurations, and one run with them."""

import json
import math
import time

import pytest
import torch

from oracle_repro import oracle_noise
from oracle_repro.methods.oracle.settings import READINGS
from oracle_repro.models.architecture import Architecture
from tests.support.measures import PROMPT, angle
from tests.support.pipelines import NAMES, build, denoiser, weightless

PUBLISHED = (*NAMES, "sd1.5", "flux.1-dev", "flux.1-schnell", "pixart-sigma")
# Stamps, settings of other schedulers, and settings of T5's absent decoder.
UNUSED = {"architectures", "torch_dtype", "transformers_version", "dropout", "clip_sample"}
UNUSED |= {"sample_max_value", "set_alpha_to_one", "skip_prk_steps", "interpolation_type"}
UNUSED |= {"decoder_start_token_id", "is_encoder_decoder", "num_decoder_layers"}
UNUSED |= {"output_past", "tie_word_embeddings", "use_cache", "scale_decoder_outputs"}
# PixArt's file was written for a class that served several kinds of transformer.
OF_THE_LEGACY_CLASS = {
    "double_self_attention",
    "num_vector_embeds",
    "only_cross_attention",
    "use_linear_projection",
}


def plain(value):
    return list(value) if isinstance(value, tuple) else value or None


@pytest.mark.parametrize("name", PUBLISHED)
def test_these_are_the_published_configurations(data, name):
    pipe = weightless(name)
    paths = sorted((data / "model-configs" / name).glob("*/*config.json"))
    paths = [
        path for path in paths if not path.parent.name.startswith(("tok", "safety", "feature"))
    ]
    assert len(paths) >= 4
    for path in paths:
        component = getattr(pipe, path.parent.name)
        published = json.loads(path.read_text())
        assert type(component).__name__.endswith(published.get("_class_name", ""))
        for key, value in published.items():
            if not key.startswith("_") and key not in UNUSED | OF_THE_LEGACY_CLASS - {
                *vars(component.config)
            }:
                assert plain(getattr(component.config, key)) == plain(value), (path, key)


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_shipped_architectures_are_the_published_ones(data, name):
    def described(architecture):
        with torch.device("meta"):
            networks = {p: architecture.build(p, torch.float32) for p in architecture.networks}
        pipe = architecture.pipeline(networks)
        parts = networks | {"scheduler": pipe.scheduler, "pipeline": pipe}
        return {name: (type(part), dict(vars(part.config))) for name, part in parts.items()}

    published = described(Architecture(str(data / "model-configs" / name)))
    for part, (kind, config) in described(Architecture(name)).items():
        assert kind is published[part][0]
        for key in (key for key in config.keys() - UNUSED if not key.startswith("_")):
            assert plain(config[key]) == plain(published[part][1][key]), (part, key)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("sdxl", 2_567_463_684),
        ("sd3.5-medium", 2_243_171_520),
        ("sd1.5", 859_520_964),
        ("sd-turbo", 865_910_724),
        ("flux.1-dev", 11_901_408_320),
        ("flux.1-schnell", 11_891_178_560),
        ("pixart-sigma", 610_856_096),
    ],
)
def test_parameter_counts(name, parameters):
    assert denoiser(weightless(name)).num_parameters() == parameters
    with torch.device("meta"):
        shipped = (architecture := Architecture(name)).build(
            architecture.family.denoiser_name, torch.float32
        )
    assert shipped.num_parameters() == parameters


@pytest.mark.skipif("not config.getoption('full_size')", reason="needs --full-size and 19 GB")
@pytest.mark.parametrize(("name", "side"), [("sdxl", 1024), ("sd3.5-medium", 512), ("sd1.5", 512)])
def test_full_size_with_random_weights(name, side):
    pipe = build(name, full=True)
    denoiser(pipe).enable_gradient_checkpointing()  # float32 activations would not fit
    for reading in READINGS if name in NAMES else ["paper"]:
        started = time.perf_counter()
        size = {"height": side, "width": side}
        noise = oracle_noise(
            pipe, PROMPT, seed=0, steps=1, reading=reading, measure_final=True, **size
        )
        before, after = noise.trace().flatten().tolist()
        seconds = time.perf_counter() - started
        print(f"{name}, {side}², {reading}: {before:.1f} to {after:.1f} in {seconds:.0f} s")
        assert after > before
        assert angle(noise.latents, noise.initial).item() == pytest.approx(0.005, rel=1e-3)
        assert math.isclose(
            noise.latents.double().norm(), noise.initial.double().norm(), rel_tol=1e-6
        )

    pipe.vae.enable_tiling()
    call = size | {"num_inference_steps": 1, "guidance_scale": 1.0, "output_type": "pt"}
    image = pipe(PROMPT, latents=noise.latents, **call).images
    assert image.shape == (1, 3, side, side)
    assert image.isfinite().all()
