"""The training command, for a few steps."""

import json

import pytest
import torch
from typer.testing import CliRunner

from oracle_repro import InputError, load_pipeline, oracle_noise
from oracle_repro.cli import app
from oracle_repro.miniature import WEIGHTS
from oracle_repro.miniature.training import loop
from oracle_repro.miniature.training.muon import orthogonalise


def fitted(checkpoint, seed=0, stop_after=None):
    torch.manual_seed(0)
    model, losses = torch.nn.Linear(8, 8), []

    def loss(rng):
        if len(losses) == stop_after:
            raise KeyboardInterrupt
        x = torch.randn(32, 8) * rng.uniform(1, 2)
        losses.append((model(x) - x).square().mean())
        return losses[-1]

    loop.fit(model, loss, loop.Recipe(300, 32, 0.03, seed), checkpoint)
    return model.weight, len(losses)


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path):
    whole, _ = fitted(tmp_path / "whole.pt")
    torch.testing.assert_close(whole, torch.eye(8), atol=0.02, rtol=0)
    with pytest.raises(KeyboardInterrupt):
        fitted(tmp_path / "broken.pt", stop_after=270)
    resumed, steps = fitted(tmp_path / "broken.pt")
    assert steps == 300 - loop.CHECKPOINT_EVERY
    assert torch.equal(resumed, whole)
    with pytest.raises(InputError, match="another recipe"):
        fitted(tmp_path / "broken.pt", seed=1)


@pytest.mark.parametrize("shape", [(3, 16, 40), (3, 40, 16)])
def test_muon_evens_out_the_singular_values(shape):
    values = torch.linalg.svdvals(
        orthogonalise(50 * torch.randn(shape, generator=torch.manual_seed(0)))
    )
    assert 0.6 < values.min() < values.max() < 1.25


@pytest.mark.slow
def test_the_command_is_seeded_and_writes_what_is_shipped(tmp_path):
    def files(folder):
        return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}

    for name in "ab":
        run = CliRunner().invoke(app, ["train", "--steps=2", "--out", str(tmp_path / name)])
        assert run.exit_code == 0, run.output
    trained = files(tmp_path / "a" / "weights")
    assert trained == files(tmp_path / "b" / "weights")
    assert trained.keys() == files(WEIGHTS).keys()
    pipe = load_pipeline(tmp_path / "a" / "weights" / "mini-sdxl", device="cpu")
    assert oracle_noise(pipe, "a red circle", steps=1).latents.shape == (1, 4, 16, 16)
    configs = (json.loads(data) for name, data in trained.items() if name.match("vae/config.json"))
    assert len({config["scaling_factor"] for config in configs}) == 1
