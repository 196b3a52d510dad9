"""Tables and comparisons on a real Dask scheduler, with worker processes on loopback."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import dask
import psutil
import pytest
import torch
from distributed import Client, LocalCluster

from oracle_repro import ClusterError, FailureWarning, InputError, compare
from oracle_repro.engine.crew.serving import Post
from oracle_repro.engine.crew.starting import crew_for
from oracle_repro.engine.store import Store, shelf
from oracle_repro.reproduce import Display
from tests.support.commands import ROOT, python, run
from tests.support.pipelines import build
from tests.support.results import made, numbers

pytestmark = pytest.mark.slow

HTTP = "127.0.0.1:0"
ROWS = {"methods": ["oracle", "random-rotation", "best-of-n"], "dtype": "float64"}


@contextmanager
def worker(client, folder, code=ROOT):
    """In a folder of its own, as on another machine."""
    command = [sys.executable, "-m", "distributed.cli.dask_worker", client.scheduler.address]
    command += ["--host=127.0.0.1", "--nthreads=1", "--no-nanny", "--no-dashboard"]
    command += [f"--dashboard-address={HTTP}"]
    variables = os.environ | {"PYTHONPATH": str(code), "OMP_NUM_THREADS": "1"}
    folder.mkdir()
    count = len(client.nthreads())
    process = subprocess.Popen(command, cwd=folder, env=variables, stderr=subprocess.DEVNULL)
    try:
        client.wait_for_workers(count + 1, timeout=60)
        yield process
    finally:
        process.kill()
        process.wait()
        while len(client.nthreads()) > count:
            time.sleep(0.05)


@contextmanager
def scheduler():
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=HTTP, silence_logs=50) as own,
        Client(own, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with scheduler() as client, worker(client, tmp_path_factory.mktemp("cluster") / "first"):
        yield client


def approximately(result):
    return {place: pytest.approx(value, abs=1e-6) for place, (value, _) in numbers(result).items()}


def values(result):
    return {place: value for place, (value, _) in numbers(result).items()}


def test_the_cells_are_those_of_one_process_after_a_worker_is_killed_and_one_joins(
    small, tmp_path, monkeypatch
):
    expected, write = small(store=tmp_path / "one", **ROWS), shelf.write_sample
    with scheduler() as client, worker(client, tmp_path / "a") as first, ExitStack() as stack:

        def writing(*arguments):
            if next(counter) == 0:  # its next call is under way by now
                first.kill()
                while client.nthreads():
                    time.sleep(0.05)
                stack.enter_context(worker(client, tmp_path / "b"))
            return write(*arguments)

        counter = iter(range(100))
        monkeypatch.setattr(shelf, "write_sample", writing)
        result = small(cluster=client.scheduler.address, **ROWS)
    assert (values(result), made(result), result.work.losses) == (
        approximately(expected),
        made(expected),
        [],
    )
    assert [x.runs for x in result.expenses] == [x.runs for x in expected.expenses]
    assert [path.name for name in "ab" for path in (tmp_path / name).rglob("*.png")] == []


PLUGIN = """
import functools
from helper import SIGN

@functools.cache
def loaded():
    return []

def mine(job, steps=1):
    if "ring" in job.texts[0]:
        raise KeyError("no rings")
    loaded().append(1)
    for _ in range(steps):
        job.predict(job.initial)
    return SIGN * job.initial

def calls(images, prompts):
    return [image.width for image in images]
"""


def test_plug_ins_reach_the_workers_with_their_budgets_errors_and_audits(
    client, tmp_path, monkeypatch
):
    monkeypatch.setattr("oracle_repro.engine.crew.desk.load_pipeline", lambda *_, **__: 1 / 0)
    (tmp_path / "mine.py").write_text(PLUGIN)
    (tmp_path / "helper.py").write_text("SIGN = -1")
    asked = {"models": "mini-turbo", "prompts": ["a circle", "a square", "a ring"], "budget": 3}
    asked |= {"methods": f"{tmp_path}/mine.py:mine", "metrics": [f"{tmp_path}/mine.py:calls"]}
    asked |= {"store": tmp_path / "store", "cluster": client, "batch_size": 1, "controls": False}
    for images in (6, 1):
        with pytest.warns(FailureWarning, match=r"mine \(mine.py, line 11\) raised KeyError"):
            result = compare(**asked)
        assert result.data["made"]["images"] == images
        assert result.costs[1]["settings"]["steps"] > 1
        assert [loss["prompt"] for loss in result.lost] == ["a ring"]


def test_a_model_that_is_no_miniature_is_checked_on_a_worker(client, tmp_path, monkeypatch):
    monkeypatch.setattr("oracle_repro.engine.check.trials.load_pipeline", lambda *_, **__: 1 / 0)
    build("sd-turbo", sample_size=8).save_pretrained(tmp_path / "sd")
    options = ["--method=oracle(steps=1)", "--metric=saturation", "--prompts=shapes", "--limit=2"]
    options += [f"--model={tmp_path}/sd", f"--store={tmp_path}/store", "--no-controls", "--json"]
    done = run("compare", *options, f"--cluster={client.scheduler.address}")
    assert "ok      oracle(steps=1) on" in done.stderr, done.output
    assert json.loads(done.stdout)["made"]["images"] == 4


def test_a_worker_with_other_code_is_refused(client, small, tmp_path):
    copy = shutil.copytree(ROOT / "oracle_repro", tmp_path / "code" / "oracle_repro")
    with (copy / "methods" / "sphere.py").open("a") as file:
        file.write("# edited\n")
    with worker(client, tmp_path / "other", copy.parent):
        result = small(cluster=client, batch_size=1, display=Display(say=(said := []).append))
    assert (made(result)[0], result.work.losses) == (8, [])
    assert sum("is refused, as its oracle-repro's code is" in line for line in said) == 1

    (copy / "engine" / "crew" / "serving.py").unlink()
    with (
        scheduler() as alone,
        worker(alone, tmp_path / "older", copy.parent),
        pytest.raises(ClusterError, match=r"No worker .* cannot import this version"),
    ):
        small(cluster=alone, store=tmp_path / "second")


def test_a_scheduler_that_goes_away_ends_the_run_with_a_sentence(small):
    def close(line):
        client.cluster.close()

    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        scheduler() as client,
        pytest.raises(ClusterError, match="scheduler is gone"),
    ):
        small(cluster=client.scheduler.address, display=Display(say=close))


def test_local_workers_listen_on_loopback_with_tls_and_serve_no_page(small, tmp_path, monkeypatch):
    def listening():
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = (x for process in family for x in process.net_connections("inet"))
        return {x.laddr for x in sockets if x.status == psutil.CONN_LISTEN}

    before = listening()
    with crew_for(None, 1, "cpu", print) as crew:
        assert listening() == before  # nothing starts until there is work
        assert crew.client.scheduler.address.startswith("tls://127.0.0.1:")
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}
        port = crew.client.cluster.scheduler.http_server.port
        with pytest.raises(HTTPError, match="404"):
            build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/status")
    assert listening() == before
    assert values(small(workers=1, **ROWS)) == approximately(small(store=tmp_path / "one", **ROWS))


SCRIPT = """
import json, os, sys, warnings
from oracle_repro import compare

def die(job):
    return os._exit(1) if job.texts == ["a cross"] else -job.initial

prompts = ["a ring", "a circle", "a square", "a triangle", "a cross", "two rings", "two circles"]
result = compare(
    models="mini-turbo", methods=die, prompts=prompts, metrics="judge", controls=False,
    workers=1, batch_size=1, store=sys.argv[1],
)
print(json.dumps([[x["prompt"], x["reason"]] for x in result.lost]))
"""


def test_a_sample_that_kills_its_worker_costs_no_other_and_a_script_needs_no_guard(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = python(tmp_path / "script.py", tmp_path / "store")
    reason = "Each worker that tried it died, perhaps of lack of memory."
    assert json.loads(done.stdout or "0") == [["a cross", reason]], done.stderr
    dtypes = [x.record["provenance"]["dtype"] for x in Store(tmp_path / "store").everything()]
    assert (dtypes, "is gone" in done.stderr) == (["float32"] * 13, True)


def test_a_worker_may_be_given_its_gpu_without_a_number(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    assert Post().desk_for("stage", None).device == torch.device("cuda")


def test_workers_without_a_gpu_are_refused_a_full_size_model(client, tmp_path):
    options = ["--prompts=shapes", "--metric=hpsv2", f"--store={tmp_path}", "--limit=1"]
    done = run("table", 3, *options, f"--cluster={client.scheduler.address}")
    assert "The first worker has no GPU" in done.stderr


def test_bad_options(small, mini, tmp_path):
    for options, message in [
        ({"workers": 1000}, "more workers than cores"),
        ({"workers": 0}, "workers must be"),
        ({"workers": 1, "cluster": "tcp://127.0.0.1:1"}, "either a cluster"),
    ]:
        with pytest.raises(InputError, match=message):
            small(**options)
    with pytest.raises(ClusterError, match="Cannot reach a Dask scheduler at nonsense://"):
        small(cluster="nonsense://here")
    with pytest.raises(InputError, match="save it with save_pretrained"):
        compare(models=mini, methods="oracle", workers=1, store=tmp_path)
