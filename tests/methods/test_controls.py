import pytest
import torch

from oracle_repro import OutOfMemoryError, load_metric, load_prompts, oracle_noise, prepare_noise
from tests.support.pipelines import build

PROMPTS = load_prompts("shapes-tuning")[:48]
TEXTS = [prompt.text for prompt in PROMPTS]


def test_a_random_rotation_goes_as_far_as_oracle_and_elsewhere(mini):
    oracle = oracle_noise(mini, TEXTS[:6], seed=0, eta=0.01)
    chance = prepare_noise(mini, TEXTS[:6], "random-rotation", seed=0, eta=0.01)
    z, ours, theirs = (x.flatten(1) for x in (chance.initial, chance.latents, oracle.latents))
    torch.testing.assert_close(ours.norm(dim=1), z.norm(dim=1))
    torch.testing.assert_close((ours - z).norm(dim=1), (theirs - z).norm(dim=1), rtol=1e-4, atol=0)
    # Not along Oracle's way, another sample's way, or the noise of the next seed.
    assert torch.cosine_similarity(ours - z, theirs - z).abs().max() < 4 / 32
    for other in ((ours - z).roll(1, 0), z.roll(-1, 0)):
        assert torch.cosine_similarity(ours - z, other).abs().max() < 4 / 32


def test_best_of_n_keeps_the_noise_of_the_best_image(minis):
    pipe, judge = minis("mini-turbo"), load_metric("judge")
    noise = prepare_noise(pipe, PROMPTS, "best-of-n", seed=0, scorer="judge")
    before, after = (
        judge.score(pipe(TEXTS, latents=z, **noise.sampling).images, PROMPTS).per_image
        for z in (noise.initial, noise.latents)
    )
    assert after == pytest.approx([t[-1] for t in noise.traces])
    assert sum(after) > sum(before) + 400
    # A tie keeps the seed's own noise.
    assert all(d["chosen"] == 0 for d, right in zip(noise.details, before, strict=True) if right)
    assert noise.method.optimised() == ("judge",)


def test_a_failure_while_decoding_leaves_the_vae_as_it_was():
    def fail(*_):
        raise MemoryError

    pipe = build("sdxl-turbo").to(dtype=torch.float16, silence_dtype_warnings=True)
    pipe.vae.decoder.register_forward_hook(fail)
    with pytest.raises(OutOfMemoryError):
        prepare_noise(pipe, "a cat", "best-of-n", scorer="mini-clip", height=64, width=64)
    assert pipe.vae.dtype == torch.float16


def test_further_noise_does_not_hang_on_rounding(mini):
    z = torch.randn(1, 4, 16, 16, generator=torch.manual_seed(0))
    a, b = (
        prepare_noise(mini, "a ring", "random-rotation", latents=x, steps=1) for x in (z, z + 1e-7)
    )
    assert (a.latents - b.latents).norm() < 0.01 * (a.latents - z).norm()
