"""From the options `cluster` and `workers` to a crew."""

import gc
import logging
import os
import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.util import find_spec
from multiprocessing import spawn
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch

from oracle_repro.devices import pick_device
from oracle_repro.engine.crew.local import Crew
from oracle_repro.engine.workers import is_one_of_several
from oracle_repro.errors import ClusterError, InputError, MissingExtraError
from oracle_repro.plugins.blame import in_brief
from oracle_repro.process import cores
from oracle_repro.progress import Say

LOOPBACK = "127.0.0.1"
CONFIGURATION = {
    # Dask always opens an HTTP port, which then serves nothing.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Its default gives freed memory back at once, which makes every pass of a small network slow.
    "distributed.nanny.pre-spawn-environ": {},
    # A death on our own machine is seldom chance, and each costs the loading of a model.
    "distributed.scheduler.allowed-failures": 1,
    "distributed.worker.profile.enabled": False,
}


def without_script(prepare: Callable[[str], dict[str, Any]], name: str) -> dict[str, Any]:
    """A new process would first run the user's script again. Workers get what they need of it."""
    is_worker = name.startswith("Dask")
    return {k: v for k, v in prepare(name).items() if not (is_worker and k.startswith("init_main"))}


def start_here(stack: ExitStack, count: int) -> Any:
    """A Dask port runs whatever it is sent. So ours are on loopback, and they take only this run's
    own certificate, since a machine can have other users."""
    import dask
    from distributed import Client, LocalCluster

    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(max(1, cores() // count)))
    stack.enter_context(dask.config.set(CONFIGURATION))
    stack.enter_context(patch.dict(os.environ, threads))  # a worker that is restarted gets it too
    stack.enter_context(
        patch.object(
            spawn, "get_preparation_data", partial(without_script, spawn.get_preparation_data)
        )
    )
    cluster = LocalCluster(
        n_workers=count,
        threads_per_worker=1,
        host=LOOPBACK,
        security=True,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"},
        worker_dashboard_address=f"{LOOPBACK}:0",
        memory_limit=0,  # or Dask would pause a worker for holding its model
        local_directory=stack.enter_context(TemporaryDirectory()),
        silence_logs=logging.CRITICAL,
    )
    client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
    threshold = gc.get_threshold()  # the command's own, with which torch imports quicker

    def set_up() -> None:
        gc.set_threshold(*threshold)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the caller stops its workers

    client.run(set_up)
    return client


def connect(stack: ExitStack, cluster: Any) -> Any:
    from distributed import Client

    if isinstance(cluster, Client):
        return cluster
    try:
        with warnings.catch_warnings(
            action="ignore"
        ):  # of versions, which each worker checks itself
            return stack.enter_context(Client(cluster, set_as_default=False))
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise ClusterError(
            f"Cannot reach a Dask scheduler at {cluster} ({in_brief(error)}). Check the address, "
            "and for tls:// that Dask's configuration names your certificates."
        ) from error


def check_workers(count: int, device: torch.device, name: str | None) -> None:
    if device.type == "cpu":
        most, what = cores(), "cores"
    else:  # a numbered device is a single one
        most, what = torch.cuda.device_count() if name in (None, "cuda") else 1, "GPUs"
    if count > max(1, most):
        raise InputError(f"There are more workers than {what} here; start {max(1, most)}.")


@contextmanager
def crew_for(cluster: Any, workers: int | None, device: Any, say: Say) -> Iterator[Crew | None]:
    """None where this process is to do the work. Nothing is started until there is some."""
    if cluster is None and workers is None:
        yield None
        return
    if cluster is not None and workers is not None:
        raise InputError("Give either a cluster, or a number of workers to start here.")
    if is_one_of_several():
        raise InputError("With Dask there is one caller; start it without torchrun or srun.")
    if not all(map(find_spec, ["distributed", *["cryptography"] * bool(workers)])):
        raise MissingExtraError('Workers need Dask; run `pip install ".[cluster]"` in the clone.')
    from oracle_repro.engine.crew.cluster import Cluster

    name = None if device is None else str(device)
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "Sending large graph")  # images, for a scorer
        if workers:
            check_workers(workers, found := pick_device(name), name)
            start = partial(start_here, stack, workers)
            yield Cluster(start, name or found.type, say, is_remote=False)
        else:
            crew = Cluster(partial(connect, stack, cluster), name, say, is_remote=True)
            try:
                yield crew
            finally:
                crew.release()
