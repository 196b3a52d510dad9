"""Two workers on a CPU, under torchrun and under pytest-xdist; and pytest's own interface."""

import errno
import json
import threading
import time
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from filelock import FileLock

from oracle_repro import InputError
from oracle_repro.engine.store import Store, samples
from oracle_repro.engine.workers import is_first_worker, is_one_of_several, share, worker_device
from oracle_repro.errors import StoreError
from tests.support.commands import python, run
from tests.support.results import image_files, numbers, numbers_in

TABLE = (
    "table 3 --mini --method=oracle --limit=6 --batch-size=1 --dtype=float64 --device=cpu --json"
)


def test_each_task_is_done_once_and_nobody_returns_early(tmp_path):
    done, seen = {}, []

    def task(name):
        if name not in done:
            time.sleep(0.05)
            done.setdefault(name, []).append(threading.get_ident())

    def worker():
        share(Store(tmp_path), [(name, partial(task, name)) for name in "abcdefg"])
        seen.append(len(done))

    workers = [threading.Thread(target=worker) for _ in range(3)]
    for thread in workers:
        thread.start()
    for thread in workers:
        thread.join()
    assert seen == [7, 7, 7]
    assert sum(map(len, done.values())) == 7
    assert len({ident for (ident,) in done.values()}) > 1


@pytest.mark.parametrize("variable", ["LOCAL_RANK", "SLURM_LOCALID"])
def test_each_worker_has_its_own_gpu(monkeypatch, variable):
    for name, value in [("is_available", True), ("device_count", 2), ("set_device", None)]:
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    monkeypatch.setenv(variable, "1")
    assert (worker_device(None), worker_device("cpu").type) == (torch.device("cuda:1"), "cpu")
    monkeypatch.setenv(variable, "2")
    with pytest.raises(InputError, match="more workers than GPUs here; start 2"):
        worker_device(None)


def test_a_users_own_xdist_run_is_no_launch_of_ours(monkeypatch):
    monkeypatch.setenv("PYTEST_XDIST_WORKER", "gw3")
    assert not is_one_of_several()


def test_under_srun_a_task_takes_the_one_gpu_that_it_is_shown_and_the_first_speaks(monkeypatch):
    for name, value in [("is_available", True), ("device_count", 1), ("set_device", None)]:
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    for name, value in {"LOCALID": "3", "PROCID": "7", "GPUS_PER_TASK": "1"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert is_first_worker()  # a batch script is no step
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    assert (worker_device(None), is_first_worker()) == (torch.device("cuda:0"), False)


def test_a_stale_handle_ends_no_run_and_no_lock_file_is_deleted(small, tmp_path, monkeypatch):
    def sometimes_stale(function, suffixes):
        def stale(first, *arguments, **keywords):
            path = Path(getattr(first, "lock_file", first))
            if path.suffix in suffixes and path.exists() and path not in met:
                met.add(path)
                raise OSError(errno.ESTALE, "Stale file handle")
            return function(first, *arguments, **keywords)

        return stale

    expected, met = numbers(small()), set()
    locks = {*(tmp_path / "store" / "locks").iterdir()}
    for path in image_files(tmp_path / "store")[::2]:
        path.unlink()
    monkeypatch.setattr(Path, "open", sometimes_stale(Path.open, [".log"]))
    monkeypatch.setattr(FileLock, "acquire", sometimes_stale(FileLock.acquire, [""]))
    monkeypatch.setattr(samples, "chunks", sometimes_stale(samples.chunks, [".png"]))
    result = small()
    assert (numbers(result), result.plan.store.damaged) == (expected, set())
    assert {path.suffix for path in met} == {"", ".log", ".png"}
    assert locks
    assert locks <= {*(tmp_path / "store" / "locks").iterdir()}


def test_a_lone_process_needs_no_locks(small, monkeypatch):
    monkeypatch.setattr(FileLock, "acquire", Mock(side_effect=NotImplementedError))
    assert small(limit=2).work.images == 4
    monkeypatch.setenv("LOCAL_RANK", "0")
    with pytest.raises(StoreError, match="has no locks"):
        small()


@pytest.mark.slow
def test_torchrun_prints_one_table_with_one_workers_numbers(tmp_path):
    launch = (
        "-m torch.distributed.run --nproc-per-node=2 --rdzv-backend=c10d --local-addr=127.0.0.1"
    )
    launch += " --rdzv-endpoint=127.0.0.1:0 -m oracle_repro"
    two = python(*launch.split(), *TABLE.split(), "--store", tmp_path / "two", OMP_NUM_THREADS=1)
    assert two.returncode == 0, two.stderr
    assert two.stderr.count("Made ") == 1
    one = run(*TABLE.split(), "--store", tmp_path / "one")
    for ours, theirs in zip(*(numbers_in(json.loads(r.stdout)) for r in (one, two)), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-4)


def reproduce(options, **variables):
    result = python("-m", "pytest", "reproductions", "-q", *options.split(), **variables)
    return result.returncode, result.stdout + result.stderr


@pytest.mark.slow
def test_pytest_with_two_workers_checks_each_claim_and_prints_once(tmp_path):
    options = f"-m mini --table 3 --method gaussian --device cpu -n 2 --store {tmp_path}"
    code, output = reproduce(options)
    assert (code, output.count("Table 3: "), "6 passed" in output) == (0, 1, True), output
    assert len(image_files(tmp_path)) == 115


SPY = """
import os, pathlib
from oracle_repro import InputError, reproduce

def run_table(number, *_):
    pathlib.Path(__file__).with_name(f"{os.environ['LOCAL_RANK']}-{number}.ran").touch()
    raise InputError("That is all.")

reproduce.run_table = run_table
"""


@pytest.mark.slow
def test_a_pytest_worker_that_gets_no_test_of_a_table_still_helps_with_it(tmp_path):
    (tmp_path / "spy.py").write_text(SPY)
    _, output = reproduce("-p spy -m mini --table 3 -k table3-mini] -n 2", PYTHONPATH=tmp_path)
    assert ("1 failed" in output, "That is all." in output) == (True, True), output
    assert {path.stem for path in tmp_path.glob("*.ran")} == {"0-3", "1-3"}


@pytest.mark.slow
def test_a_cut_down_run_passes_nothing():
    code, output = reproduce("-m mini --table 3 --method gaussian --limit 3")
    assert (code, "5 xfailed" in output, "passed" in output) == (1, True, False), output
    assert "(partial)" in output
    assert "inconclusive: too few samples: 3 of the table's 115" in output


@pytest.mark.skipif(torch.backends.mps.is_available(), reason="this GPU cannot be hidden")
@pytest.mark.slow
def test_asking_for_a_gpu_that_is_not_there_fails():
    code, output = reproduce("-m gpu --table 2", CUDA_VISIBLE_DEVICES="")
    assert (code, "no GPU" in output, "-m mini" in output) == (4, True, True)


def test_asking_for_a_missing_table_fails():
    code, output = reproduce("-m mini --table 4 --table 9")
    assert (code, "no Table 9" in output) == (4, True)
