"""The counts, and the targets for operations and memory on the true architectures."""

import pytest
import torch

from oracle_repro.bench.counting import Tally
from oracle_repro.bench.run import PROMPT, Benchmark, Options
from oracle_repro.methods.calls import make_job
from oracle_repro.methods.oracle.attention import AttentionObjective
from oracle_repro.methods.oracle.loop import value_and_gradient
from oracle_repro.methods.oracle.settings import Settings
from oracle_repro.models.borrow import borrowed
from tests.support.pipelines import save_configuration, weightless


def test_the_tally_forgets_what_is_freed_and_counts_no_view():
    weight = torch.ones(10, 20)
    with Tally() as tally:
        product = torch.ones(5, 20) @ weight.T
        product.T.add_(1)
    assert (tally.flop, tally.peak, tally.bytes) == (2 * 5 * 20 * 10, 4 * (100 + 50), 4 * 50)


@pytest.mark.parametrize("name", ["mini-sdxl", "mini-sd3"])
def test_counts_without_values_are_those_of_a_real_pass(minis, name):
    counted = Benchmark(Options(model=name, dry_run=True)).run()["ours"]
    with borrowed((job := make_job(minis(name), PROMPT)).model):
        objective = AttentionObjective(job, Settings())
        real = Tally().count(lambda: value_and_gradient(objective, job.initial))
    assert counted["flop"] == real.flop
    assert counted["activation_bytes"] == pytest.approx(real.activation_bytes, rel=0.05)


def dry_run(name, folder, **options):
    save_configuration(weightless(name), folder)
    return Benchmark(Options(model=str(folder), dry_run=True, **options)).run()


@pytest.mark.slow
def test_sdxl_at_1024_takes_a_third_of_the_operations_and_of_the_activations(tmp_path):
    report = dry_run("sdxl", tmp_path)
    assert (report["size"], report["dtype"], report["guidance_scale"]) == (1024, "float16", 7.5)
    assert report["plain"]["flop"] == pytest.approx(20.65e12, rel=1e-3)  # an independent count
    assert 6e12 < report["ours"]["flop"] <= 6.8e12
    assert min(report["flop_ratio"], report["activation_ratio"]) > 3


@pytest.mark.parametrize(
    ("reading", "offload"), [("paper", False), ("released", False), ("released", True)]
)
@pytest.mark.slow
def test_sd3_at_1024_fits_24_gb_where_the_plain_version_does_not(tmp_path, reading, offload):
    report = dry_run("sd3.5-medium", tmp_path, reading=reading, offload=offload, memory=24)
    assert (report["size"], report["guidance_scale"]) == (1024, 4.5)
    assert 16e9 < report["ours"]["needed_bytes"] < 23e9
    assert report["plain"]["needed_bytes"] > 24e9
    assert (report["flop_ratio"] > 0.95) == offload  # without T5 beside it, nothing is recomputed
