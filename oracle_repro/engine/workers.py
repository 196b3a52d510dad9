"""Several processes on one store, started by torchrun, by pytest-xdist or by hand.

They never talk. Each takes the next batch that nobody has locked, so a slow or dead worker holds
up no more than its own batch.
"""

import os
import tempfile
from collections.abc import Callable, Iterable

import torch
from filelock import FileLock, Timeout

from oracle_repro.devices import pick_device
from oracle_repro.engine.store.files import Files, nearest_folder
from oracle_repro.errors import InputError, StoreError


def is_first_worker() -> bool:
    return os.environ.get("RANK", "0") == "0"  # torchrun numbers its workers


def worker_device(name: str | None) -> torch.device:
    """One GPU for each worker of this machine."""
    index = os.environ.get("LOCAL_RANK") or os.environ.get("PYTEST_XDIST_WORKER", "")[2:]
    if not index or name not in (None, "cuda") or not torch.cuda.is_available():
        return pick_device(name)
    if int(index) >= (count := torch.cuda.device_count()):
        raise InputError(f"There are more workers than GPUs here; start {count}.")
    torch.cuda.set_device(int(index))
    return torch.device("cuda", int(index))


def check_writable(store: Files) -> None:
    with store.writable():
        tempfile.TemporaryFile(dir=nearest_folder(store.root)).close()


def while_locked(store: Files, name: str, work: Callable[[], None], wait: bool) -> bool:
    """The system drops a lock when its process dies, so none is ever left stale."""
    lock = FileLock(path := store.root / "locks" / name, fallback_to_soft=False)
    try:
        with store.writable():
            try:
                lock.acquire(blocking=wait, poll_interval=0.2)
            except Timeout:
                return False
    except NotImplementedError as error:
        raise StoreError(f"The file system of {store.root} has no locks; use another.") from error
    try:
        work()
    finally:
        lock.release()
    # Once the work is done, whoever locks a new file of this name finds nothing left to do.
    path.unlink(missing_ok=True)
    return True


def share(store: Files, tasks: Iterable[tuple[str, Callable[[], None]]]) -> None:
    """Return once every named task is done, by whoever. A task must skip what is stored already."""
    taken = [task for task in tasks if not while_locked(store, *task, wait=False)]
    for name, work in taken:
        while_locked(store, name, work, wait=True)
