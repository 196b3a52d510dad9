"""`reading="released"` against what the code that appears to be the authors' returned."""

import json

import pytest
import torch
from safetensors import safe_open

from oracle_repro import oracle_noise
from tests.support.measures import step_error


@pytest.mark.filterwarnings("ignore:This model never learned '!'")
@pytest.mark.parametrize("number", range(8))
def test_it_matches_the_recorded_results(data, minis, number):
    with safe_open(data / "released-reading.safetensors", "pt") as file:
        case = json.loads(file.metadata()["cases"])[number]
        start, result, weights = (
            file.get_tensor(f"{number}.{name}") for name in ("start", "result", "token_weights")
        )
    noise = oracle_noise(minis(case.pop("model")), latents=start, reading="released", **case)
    torch.testing.assert_close(noise.token_weights, weights, atol=1e-3, rtol=0)
    assert step_error(noise.latents, result, start) < 1e-3


def test_an_empty_prompt_still_moves_sd3s_noise(minis):
    noise = oracle_noise(minis("mini-sd3"), "", seed=0, reading="released")
    assert (noise.token_weights == 1).all()
    assert not torch.equal(noise.latents, noise.initial)
