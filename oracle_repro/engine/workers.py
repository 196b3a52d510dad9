"""Several processes on one store, from torchrun, srun or `pytest reproductions -n`, or by hand.

They never talk. Each takes the next batch that nobody has locked, so a slow or dead worker holds
up no more than its own batch.
"""

import errno
import os
import tempfile
from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Any

import torch
from filelock import BaseFileLock, FileLock, Timeout

from oracle_repro.devices import pick_device
from oracle_repro.engine.store.files import Files, key_of, nearest_folder
from oracle_repro.errors import InputError, StoreError
from oracle_repro.fingerprint import of_srun

# So 4,096 files serve all tasks. None is deleted, since NFS would then give ESTALE.
LOCK_DIGITS = 3
STALE_TRIES = 5

Task = tuple[str, Callable[[], None]]  # a name, and work that skips what is stored already
Each = Callable[[Iterable[Callable[[], Any]]], Iterable[Any]]


def is_first_worker() -> bool:
    return (os.environ.get("RANK") or of_srun("SLURM_PROCID") or "0") == "0"


def local_rank() -> str | None:
    """Its number among this machine's workers."""
    return os.environ.get("LOCAL_RANK") or of_srun("SLURM_LOCALID")


def is_one_of_several() -> bool:
    return local_rank() is not None


def worker_device(name: str | None) -> torch.device:
    """One GPU for each worker of this machine."""
    if not (rank := local_rank()) or name not in (None, "cuda") or not torch.cuda.is_available():
        return pick_device(name)
    index, count = int(rank), torch.cuda.device_count()
    is_bound = (
        os.environ.get("SLURM_GPUS_ON_NODE", "1") != "1" or "SLURM_GPUS_PER_TASK" in os.environ
    )
    if count == 1 and is_bound and rank == of_srun("SLURM_LOCALID"):
        index = 0  # Slurm shows each task its own GPU alone
    if index >= count:
        raise InputError(f"There are more workers than GPUs here; start {count}.")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def check_writable(store: Files) -> None:
    with store.writable():
        tempfile.TemporaryFile(dir=nearest_folder(store.root)).close()


def acquire(lock: BaseFileLock, wait: bool, tries: int = STALE_TRIES) -> bool:
    try:
        lock.acquire(blocking=wait, poll_interval=0.05)
    except Timeout:
        return False
    except OSError as error:
        if error.errno != errno.ESTALE or tries == 1:
            raise
        return acquire(lock, wait, tries - 1)
    return True


def while_locked(store: Files, name: str, work: Callable[[], None], wait: bool) -> bool:
    """The system drops a lock when its process dies, so none is ever left stale."""
    path = store.root / "locks" / key_of(name)[:LOCK_DIGITS]
    lock = FileLock(path, fallback_to_soft=False, preserve_lock_file=True)
    try:
        with store.writable():
            if not acquire(lock, wait):
                return False
    except NotImplementedError as error:
        if is_one_of_several():  # a lone process needs no lock
            advice = "use another, or Dask's workers"
            raise StoreError(f"The file system of {store.root} has no locks; {advice}.") from error
    try:
        work()
    finally:
        lock.release()
    return True


def sharing(store: Files, tasks: Iterable[Task], each: Each) -> Generator[None, None, None]:
    """Yields once for every task as it is done, by whoever. `each` runs them."""
    taken: list[Task] = []

    def attempt(task: Task, wait: bool) -> bool:
        if not (is_done := while_locked(store, *task, wait=wait)):
            taken.append(task)
        return is_done

    for some, wait in [(tasks, False), (taken, True)]:
        yield from (None for is_done in each([partial(attempt, x, wait) for x in some]) if is_done)


def share(store: Files, tasks: Iterable[Task]) -> None:
    """Return once every task is done."""
    list(sharing(store, tasks, lambda works: (work() for work in works)))
