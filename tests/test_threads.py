"""Calls from several threads give the serial results, and leave nothing behind."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch._dynamo import eval_frame

from oracle_repro import load_pipeline, load_prompts, oracle_noise, prepare_noise
from oracle_repro.models.families import model_for
from tests.support.pipelines import text_of

TEXTS = [prompt.text for prompt in load_prompts("shapes")[::15]]


@pytest.mark.parametrize(
    "names", [["mini-sdxl"], ["mini-sd3"], ["mini-sdxl", "mini-turbo"]], ids=" and ".join
)
def test_threads_get_the_serial_results(minis, names):
    def call(i):
        pipe = minis(names[i % len(names)])
        if i % 3:
            return oracle_noise(pipe, TEXTS[i], seed=i, steps=2).latents
        return prepare_noise(pipe, TEXTS[i], seed=i, steps=2).latents

    serial, filters = [call(i) for i in range(len(TEXTS))], list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(call, range(len(TEXTS))), serial))
    assert (eval_frame._stance.stance, warnings.filters) == ("default", filters)
    assert all(w.requires_grad for w in model_for(minis(names[0])).denoiser.parameters())


@pytest.mark.parametrize("name", ["mini-sdxl", "mini-sd3"])
@pytest.mark.parametrize("part", ["text_encoder", "denoiser"])
def test_another_thread_can_sample_in_the_middle_of_a_call(name, part):
    pipe, seen = load_pipeline(name, device="cpu"), []
    pipe.set_progress_bar_config(disable=True)

    def sample():
        generator = torch.Generator().manual_seed(1)
        return pipe("two rings", num_inference_steps=2, generator=generator, output_type="pt")[0]

    def interrupt(*_):
        if not seen:
            seen.append(None)
            with ThreadPoolExecutor(1) as pool:
                seen.append(pool.submit(sample).result())

    image, expected = sample(), prepare_noise(pipe, TEXTS[0], seed=0, steps=2)
    network = model_for(pipe).denoiser if part == "denoiser" else pipe.text_encoder
    network.register_forward_pre_hook(interrupt)
    noise = prepare_noise(pipe, TEXTS[0], seed=0, steps=2)
    torch.testing.assert_close(seen[1], image)
    assert torch.equal(noise.latents, expected.latents)
    assert noise.cost.evaluations == expected.cost.evaluations


def test_a_call_never_uses_the_shared_tokenizer_but_sees_its_changes():
    pipe = load_pipeline("mini-sdxl", device="cpu")
    pipe.tokenizer("a ring", padding="max_length", max_length=9)
    oracle_noise(pipe, "a ring", steps=0)
    assert pipe.tokenizer.backend_tokenizer.padding["length"] == 9
    pipe.tokenizer.add_tokens(["<thing>"])
    assert text_of(pipe).lead.labels("a <thing>") == {1: "a", 2: "<thing>"}
