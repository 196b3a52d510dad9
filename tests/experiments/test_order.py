"""The answer comes first, and memory holds only what the present row needs."""

import gc
import weakref

import torch

from oracle_repro.engine import workers
from oracle_repro.engine.store import Store
from oracle_repro.methods.base import Method
from oracle_repro.methods.oracle.method import Oracle
from oracle_repro.output.stored import read_runs
from oracle_repro.output.tables import result_page
from oracle_repro.reproduce import Display


def test_a_short_run_prints_its_table_only_once(small):
    small(methods=["reno", "oracle"], display=Display(show=(shown := []).append))
    assert shown == []


def test_every_model_has_its_answer_before_long_baselines_start(small, tmp_path, monkeypatch):
    monkeypatch.setattr("oracle_repro.reproduce.LONG_WAIT", 0)
    store, seen = Store(tmp_path / "store"), []

    def show(page):
        methods = {sample.record["key"]["method"] for sample in store.everything()}
        gains = {row[0].split(",")[0] for row in page[1].rows if len(row) == 1}
        seen.append((methods, gains, "cells" in read_runs(store)[0]))

    choices = {"methods": ["initno", "oracle"], "limit": 2, "display": Display(show=show)}
    result = small(2, **choices)
    titles = {f"{model} on shapes" for model in ("mini-sdxl", "mini-sd3")}
    assert seen == [({"gaussian", "oracle"}, titles, True)]
    assert {cell.method for cell in result.cells} == {"gaussian", "initno", "oracle"}
    small(2, **choices)
    assert len(seen) == len(read_runs(store)) == 1


def test_only_a_row_that_runs_out_of_memory_recomputes_and_says_so(small, monkeypatch):
    original, modes = Oracle.run, []

    def tight(self, job):
        modes.append(job.model.denoiser.is_gradient_checkpointing)
        if not modes[-1]:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return original(self, job)

    monkeypatch.setattr(Oracle, "run", tight)
    result = small(methods=["oracle", "reno"])
    assert modes == [False, True, True]
    assert {e.method: e.recomputed for e in result.expenses} == {
        "gaussian": 0,
        "reno": 0,
        "oracle": 4,
    }
    assert any("4 of 4 samples recomputed" in str(part) for part in result_page(result))


def test_a_batch_that_another_worker_holds_keeps_no_scorer_alive(small, monkeypatch):
    locked, load, loaded, alive = workers.while_locked, Method.load_scorers, [], []

    def every_other(store, name, work, wait):
        held.append(name)
        return (wait or len(held) % 2) and locked(store, name, work, wait)

    def counting(self, *arguments):
        gc.collect()
        alive.append({kind for kind, scorer in loaded if scorer()} - {type(self)})
        scorers = load(self, *arguments)
        loaded.append((type(self), weakref.ref(scorers[0])))
        return scorers

    held = []
    monkeypatch.setattr(workers, "while_locked", every_other)
    monkeypatch.setattr(Method, "load_scorers", counting)
    small(methods=["reno", "best-of-n"])
    assert alive == [set()] * 4
