"""The one meter, from the prompt to the final image."""

import time

import pytest
import torch

from oracle_repro import load_method, load_metric, prepare_noise
from oracle_repro.bench.counting import Tally
from oracle_repro.methods.calls import make_job
from oracle_repro.methods.job import Outcome
from oracle_repro.methods.prepare import finish, prepare
from oracle_repro.models.operations import Operations

TEXTS = ["a red circle and a blue square", "two crosses"]


def runs(pipe, method, texts=TEXTS, **sampling):
    job = make_job(pipe, texts, 0, **sampling)
    return finish(job, prepare(job, method)).runs


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("oracle", "mini-sdxl"),
        ("oracle", "mini-sd3"),
        ("reno", "mini-turbo"),
        ("initno", "mini-sd3"),
    ],
)
def test_the_operations_are_those_that_pytorchs_kernels_do(minis, name, model):
    def call():
        return prepare_noise(minis(model), TEXTS, method, seed=0)

    method = load_method(name).briefly().on(make_job(minis(model), "").model.traits)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("oracle_repro.models.cost.Meter.paused", lambda self: torch.no_grad())
        call()  # which loads the scorers
        with Tally() as tally:
            counted = call().cost.operations
    assert counted == pytest.approx(tally.flop, rel=1e-3)


@pytest.mark.parametrize("name", ["hpsv2", "imagereward", "pickscore"])
def test_so_are_a_real_scorers_with_its_backward_pass(scorers, name):
    def work():
        pixels = torch.rand(2, 3, 64, 64, requires_grad=True)
        metric.reward(pixels, TEXTS).sum().backward()

    metric = load_metric(name, device="cpu")
    work()
    with Operations() as ours:
        work()
    assert ours.count == pytest.approx(Tally().count(work).flop, rel=0.01)


def test_so_are_the_rarer_products():
    def work():
        x = torch.ones(2, 3, 8, 8, requires_grad=True)
        wider = torch.conv_transpose2d(x, torch.ones(3, 5, 2, 2), stride=2)
        torch.einsum("bchw,qc->bqhw", wider, torch.ones(7, 5)).sum().backward()

    with Operations() as ours:
        work()
    assert ours.count == Tally().count(work).flop > 0


def test_operands_count_the_same_by_keyword_in_any_order():
    def work():
        x = torch.ones(2, 3, 8, 8, requires_grad=True)
        y = torch.conv2d(bias=torch.ones(5), weight=torch.ones(5, 3, 3, 3), input=x)
        torch.matmul(other=torch.ones(6, 7), input=y).sum().backward()

    with Operations() as ours:
        work()
    assert ours.count == Tally().count(work).flop > 0


def test_a_plain_image_is_one_run_however_it_is_reached(mini):
    def stepwise(job):
        return Outcome(job.initial, images=job.trajectory(job.initial).finish())

    quick = {"num_inference_steps": 3}
    assert runs(mini, load_method("gaussian"), **quick) == 1
    assert runs(mini, load_method(stepwise), **quick) == 1
    for n in (1, 3):
        assert runs(mini, load_method("best-of-n", n=n, scorer="judge"), **quick) == n
    assert runs(mini, load_method("best-of-n", n=1), **quick) > 1.01  # the small CLIP is charged


def test_a_cost_depends_neither_on_the_batch_nor_on_the_memory(minis):
    pipe, method = minis("mini-turbo"), load_method("reno", iterations=3)
    together, alone = runs(pipe, method, TEXTS[:1] * 2), runs(pipe, method, TEXTS[:1])
    assert together == pytest.approx(alone, rel=0.002)  # a scorer remembers its last texts
    (model := make_job(pipe, "").model).recompute(True)
    try:
        assert alone == runs(pipe, method, TEXTS[:1])
    finally:
        model.recompute(False)


def test_seconds_and_memory_are_the_methods_own(mini, monkeypatch):
    def wasteful(job):
        now[0] += 3
        with job.meter.paused():
            now[0] += 100
            torch.ones(500, 500) @ torch.ones(500, 500)
        held.append(torch.ones(10**8))
        return job.initial

    now, held = [0.0], []
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    plain, cost = (prepare_noise(mini, TEXTS, method).cost for method in ("gaussian", wasteful))
    assert (plain.seconds, cost.seconds, cost.operations) == (0, 3, 0)
    assert cost.peak_bytes - plain.peak_bytes == pytest.approx(4e8, rel=0.1)
