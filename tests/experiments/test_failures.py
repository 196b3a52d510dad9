"""One bad sample costs one pair, and a run in which everything fails stops early."""

import json

import numpy as np
import pytest
import torch

from oracle_repro import OracleError, load_prompts
from oracle_repro.engine import failures
from oracle_repro.methods import job as jobs
from oracle_repro.methods.job import Outcome
from oracle_repro.methods.oracle.method import Oracle
from oracle_repro.methods.reno import ReNO
from oracle_repro.metrics.miniature import MiniClip
from oracle_repro.output.samples import table_samples
from oracle_repro.output.tables import result_page
from tests.support.commands import run
from tests.support.results import image_files, made, numbers

TEXTS = [prompt.text for prompt in load_prompts("shapes")]
BAD = TEXTS[3]  # the second of its batch


def break_noise(patch, dtypes, texts=(BAD,)):
    original, calls = Oracle.run, []

    def broken(self, job):
        calls.append(job.texts)
        if set(texts) & set(job.texts) and job.model.dtype in dtypes:
            raise KeyError("a bug")
        return original(self, job)

    patch.setattr(Oracle, "run", broken)
    return calls


def break_image(patch, dtypes):
    original = jobs.sample_images

    def broken(model, texts, seeds, sampling, latents):
        if BAD in texts and model.dtype in dtypes and oracle_ran:
            latents = latents.clone()
            latents[texts.index(BAD)] = torch.nan
        return original(model, texts, seeds, sampling, latents)

    oracle_ran = break_noise(patch, ())
    patch.setattr(jobs, "sample_images", broken)


def break_score(patch, dtypes):
    original = MiniClip.measure_batch

    def broken(self, images, prompts):
        scores = original(self, images, prompts)
        bad = torch.tensor([p.text == BAD and self.dtype in dtypes for p in prompts])
        return scores.where(~bad, torch.nan)

    patch.setattr(MiniClip, "measure_batch", broken)


def gains(result):
    return {cell.metric: cell for cell in result.cells if cell.kind == "gain"}


def text_of(result):
    return " ".join(part for part in result_page(result) if isinstance(part, str))


@pytest.mark.parametrize("fault", [break_noise, break_image, break_score])
@pytest.mark.slow
def test_a_sample_is_retried_alone_in_a_wider_precision(small, monkeypatch, fault):
    fault(monkeypatch, [torch.float32])
    result = small()
    assert (result.work.losses, gains(result)["mini-clip"].n) == ([], 4)
    widened = fault is not break_score
    assert [expense.widened for expense in result.expenses] == [0, widened]
    assert ("1 of 4 samples failed in float32" in text_of(result)) == widened
    assert next(c.n for c in result.cells if c.metric == "seconds") == 4 - widened
    assert made(small()) == (0, 0)


@pytest.mark.parametrize(("fault", "words"), [(break_noise, "KeyError"), (break_image, "NaN")])
def test_a_sample_that_still_fails_costs_its_pair(small, monkeypatch, fault, words):
    with monkeypatch.context() as patch:
        fault(patch, [torch.float32, torch.float64])
        result = small()
    (loss,) = result.work.losses
    assert (loss.prompt, loss.method, loss.metric) == (BAD, "oracle", None)
    assert words in loss.reason
    assert all(part in text_of(result) for part in ("1 of 8 images", repr(BAD), words))
    assert len(list(table_samples(result))) == 7
    # The lost prompt is the last, so the pairs that remain are those of a shorter run.
    shorter = gains(small(limit=3))
    for name, cell in gains(result).items():
        assert (cell.value, cell.interval, cell.n) == (
            shorter[name].value,
            shorter[name].interval,
            3,
        )
        assert cell.lost == 1
    whole = small()
    assert made(whole) == (1, 4)
    for name in ("judge", "mini-clip"):
        low, high = gains(result)[name].extremes

        assert low.value <= gains(whole)[name].value <= high.value


def test_a_score_that_still_fails_costs_only_its_own_column(small, monkeypatch):
    break_score(monkeypatch, [torch.float32, torch.float64])
    result = small()
    assert {(loss.prompt, loss.metric) for loss in result.work.losses} == {(BAD, "mini-clip")}
    assert {name: cell.n for name, cell in gains(result).items() if cell.lost} == {"mini-clip": 3}
    assert not np.isnan([value for value, _ in numbers(result).values()]).any()


@pytest.mark.slow
def test_lost_samples_take_away_only_the_verdicts_that_they_could_change(small, monkeypatch):
    break_noise(monkeypatch, [torch.float32, torch.float64], TEXTS[:8])
    result = small(limit=None, batch_size=None)
    assert "(8) could change" in gains(result)["judge"].reason
    assert {cell.verdict for cell in result.claims if cell.method == "gaussian"} == {"repeats"}


def test_a_retry_that_cannot_load_keeps_the_first_reason(small, monkeypatch):
    break_noise(monkeypatch, [torch.float32])
    monkeypatch.setattr("oracle_repro.devices.free_bytes", lambda device: 0)
    (loss,) = small().work.losses
    assert "a bug" in loss.reason
    assert "In a wider precision: The weights take" in loss.reason


def test_both_reasons_are_kept(small, monkeypatch):
    def run(self, job):
        if BAD in job.texts:
            raise KeyError("the cause") if job.model.dtype == torch.float32 else MemoryError
        return Outcome(-job.initial)

    monkeypatch.setattr(Oracle, "run", run)
    (loss,) = small().work.losses
    assert loss.reason.startswith("KeyError: 'the cause'. In a wider precision: Out of memory")


@pytest.mark.parametrize("good", [0, 1])
def test_a_run_stops_early_when_oracle_keeps_failing(small, monkeypatch, tmp_path, good):
    calls = break_noise(monkeypatch, [torch.float32, torch.float64], TEXTS[good:])
    monkeypatch.setattr(failures, "HOPELESS", 2)
    with pytest.raises(OracleError, match=r"sample after sample of oracle on mini-turbo.*a bug"):
        small(limit=20, batch_size=1, methods=["oracle", "reno"])
    assert len(calls) == good + 8  # two rounds of two, in each precision
    assert len(image_files(tmp_path / "store")) == 20 + good  # and no baseline's


def test_a_row_is_never_finished_in_another_precision(small, monkeypatch):
    break_noise(monkeypatch, [torch.float32], TEXTS)
    monkeypatch.setattr(failures, "HOPELESS", 2)
    with pytest.raises(OracleError, match="choose one with --dtype"):
        small(limit=8)


@pytest.mark.parametrize("dtypes", [[torch.float32], [torch.float32, torch.float64]])
def test_bad_neighbours_cost_only_themselves(small, monkeypatch, dtypes):
    break_noise(monkeypatch, dtypes, TEXTS[:2])
    monkeypatch.setattr(failures, "HOPELESS", 2)
    result = small(limit=6)
    assert (result.expenses[1].widened + len(result.work.losses), result.broken) == (2, [])


def test_a_baseline_that_always_fails_leaves_the_table_and_an_error(monkeypatch, tmp_path):
    monkeypatch.setattr(ReNO, "run", lambda self, job: 1 / 0)
    options = ["--method=oracle", "--method=reno", "--limit=2", "--store", tmp_path, "--json"]
    result = run("table", 3, "--mini", *options)
    report = json.loads(result.stdout)
    assert {cell["method"] for cell in report["gains"]} == {"oracle"}
    assert [loss["prompt"] for loss in report["lost"]] == TEXTS[:2]
    assert result.exit_code == 1
    assert "Error: These failed throughout: the images of reno" in result.stderr


def test_samples_that_did_not_move_are_counted(small, monkeypatch):
    def run(self, job):
        still = torch.tensor([text == BAD for text in job.texts]).view(-1, 1, 1, 1)
        return Outcome(job.initial.where(still, -job.initial))

    monkeypatch.setattr(Oracle, "run", run)
    result = small()
    assert "Oracle on mini-turbo and shapes: 1 of 4 samples kept their initial" in text_of(result)
    assert "Gaussian on" not in text_of(result)
    still = [
        s["prompt"] for s in table_samples(result) if s["method"] == "oracle" and not s["moved"]
    ]
    assert still == [BAD]
