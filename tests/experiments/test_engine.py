"""From pairs to cells to verdicts."""

from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from oracle_repro.experiments.methods import METHODS
from oracle_repro.experiments.sampling import sample_images

from oracle_repro import load_pipeline, load_prompts
from oracle_repro.backbones import backbone_for
from oracle_repro.backbones.inputs import plan_sampling
from oracle_repro.experiments.cells import claim_keys, make_cells
from oracle_repro.experiments.definitions import load_table
from oracle_repro.experiments.runner import Pair, run_pairs, seed_for
from oracle_repro.experiments.verdicts import finding, load_stored, with_verdict
from oracle_repro.oracle import oracle_noise
from tests.support.commands import python
from tests.support.measures import PROMPT, SMALL

TABLE = load_table(4)
MINI = TABLE.protocols["mini"]
PROMPTS = load_prompts("shapes")


def invented_cells(oracle):
    """Gaussian noise is right on two seeds of the four; `oracle` lists the method's scores."""
    pairs = [
        Pair(prompt, seed, {"gaussian": 100 * (seed < 2), "oracle": oracle[seed]}, {"oracle": 1})
        for prompt in PROMPTS
        for seed in range(4)
    ]
    return {cell.key: cell for cell in make_cells(pairs, MINI, ["oracle"])}


@pytest.mark.parametrize(
    ("oracle", "gain", "word"),
    [
        ([100, 100, 100, 0], 25, "gain"),
        ([0, 0, 0, 100], -25, "loss"),
        ([0, 0, 100, 100], 0, "unclear"),
    ],
)
def test_a_gain_is_the_method_minus_gaussian(oracle, gain, word):
    cells = invented_cells(oracle)
    assert sorted(cells) == sorted(claim_keys(TABLE))
    assert cells["level gaussian overall"].value == 50
    assert cells["level oracle overall"].value == 50 + gain
    assert (cells["gain oracle overall"].value, finding(cells["gain oracle overall"])) == (
        gain,
        word,
    )


@pytest.mark.parametrize(
    ("value", "n", "partial", "verdict"),
    [
        (50.9, 460, False, "reproduced"),
        (51.1, 460, False, "not reproduced"),
        (48.9, 460, False, "not reproduced"),
        (50.0, 920, True, "inconclusive"),
        (50.0, 115, True, "not comparable"),
    ],
)
def test_verdicts(value, n, partial, verdict):
    cell = invented_cells([0] * 4)["level gaussian overall"]
    stored = {cell.key: {"value": value, "n": n}}
    assert with_verdict(cell, stored, MINI, partial).verdict == verdict
    assert with_verdict(cell, {}, MINI, partial).verdict == "not comparable"


def test_the_stored_run_has_every_claim_and_leaves_room_both_ways():
    stored = load_stored(4)
    assert sorted(stored) == sorted(claim_keys(TABLE))
    assert stored["level gaussian overall"]["n"] == len(PROMPTS) * MINI.seeds
    assert 50 <= stored["level gaussian overall"]["value"] <= 90


def test_no_two_samples_share_a_seed():
    assert len({seed_for(p, repeat) for p in PROMPTS for repeat in range(4)}) == 4 * len(PROMPTS)


def test_a_method_that_does_nothing_is_paired_exactly_and_fails_its_claim(mini, monkeypatch):
    monkeypatch.setitem(METHODS, "oracle", lambda *a, **k: oracle_noise(*a, steps=1, eta=0, **k))
    protocol = replace(MINI, seeds=1)
    pairs = list(run_pairs(mini, protocol, ["oracle"], PROMPTS[:24]))
    assert {(p.scores["gaussian"], p.scores["oracle"]) for p in pairs} == {(0, 0), (100, 100)}
    objective = make_cells(pairs, protocol, ["oracle"])[-1]
    assert with_verdict(objective, load_stored(4), MINI, partial=False).verdict == "not reproduced"


def test_batch_size_and_order_do_not_matter():
    # Ten steps can amplify rounding 10,000-fold, which in float32 would hide a real difference.
    mini = load_pipeline("mini-sdxl", device="cpu", dtype=torch.float64)
    protocol = replace(MINI, seeds=1)
    together = run_pairs(mini, protocol, ["oracle"], PROMPTS[:3])
    apart = list(run_pairs(mini, replace(protocol, batch_size=1), ["oracle"], PROMPTS[2::-1]))
    for a, b in zip(together, apart[::-1], strict=True):
        assert (a.seed, a.scores) == (b.seed, b.scores)
        assert a.objective_gains == pytest.approx(b.objective_gains, abs=1e-6)


def test_an_ancestral_sampler_draws_what_the_seed_would_have_drawn(narrow):
    pipe = narrow("sdxl-turbo")
    sampling = asdict(plan_sampling(backbone_for(pipe), num_inference_steps=4, **SMALL))
    (own,) = pipe(PROMPT, generator=torch.Generator().manual_seed(7), **sampling).images
    initial = oracle_noise(pipe, PROMPT, seed=7, steps=0, **sampling).initial
    for latents in (None, initial):
        assert np.array_equal(sample_images(pipe, [PROMPT], [7], sampling, latents)[0], own)


@pytest.mark.parametrize(
    ("options", "message"),
    [("-m mini --table 4 --table 9", "no Table 9"), ("-m gpu --table 4", "-m mini --table 4")],
)
def test_asking_pytest_for_a_missing_table_is_an_error(options, message):
    run = python("-m", "pytest", "reproductions", *options.split())
    assert run.returncode != 0
    assert message in run.stdout + run.stderr
