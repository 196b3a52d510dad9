"""A crew of Dask workers. Dask places each call, and repeats it if its worker dies."""

import pickle
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import cached_property
from threading import Condition, RLock
from typing import Any, TypeVar

import torch
from distributed import KilledWorker

from oracle_repro.engine.crew.desk import Desk
from oracle_repro.engine.crew.local import Crew, Stopped
from oracle_repro.engine.crew.parcels import pack
from oracle_repro.engine.crew.serving import Reply, own_code
from oracle_repro.errors import ClusterError, WorkerDiedError, warn
from oracle_repro.models.families import own_families
from oracle_repro.progress import Say

T = TypeVar("T")

POLL = 1.0  # seconds between two looks at the list of workers


def entry(numbers_gpus: bool) -> Callable[..., Any]:
    """An inner function travels whole, so the scheduler needs no oracle-repro."""

    def oracle_repro(code: Any, stage: Any, device: Any, *parcels: bytes) -> tuple[str, Any]:
        from distributed import get_worker

        worker = get_worker()
        try:
            from oracle_repro.engine.crew.serving import serve
        except Exception as error:
            return worker.address, f"it cannot import this version of oracle-repro ({error})"
        device = f"cuda:{worker.name}" if numbers_gpus else device
        return worker.address, serve(code, stage, device, *parcels)

    return oracle_repro


def device_type(desk: Desk, _: None) -> str:
    return desk.device.type


def nothing(desk: Desk, _: None) -> None:
    pass


class Cluster(Crew):
    def __init__(
        self, connect: Callable[[], Any], device: str | None, say: Say, is_remote: bool
    ) -> None:
        """`connect` gives a client, and is called only if there is work. Without `device`, it is
        that of the first worker to answer."""
        super().__init__(torch.device("cpu"))
        self.connect, self.asked, self.say, self.is_remote = connect, device, say, is_remote
        self.stage, self.lock = uuid.uuid4().hex, RLock()
        self.packed: dict[int, tuple[Any, bytes]] = {}
        self.refused: dict[str, str] = {}  # the reason, by the worker's address
        self.seen: tuple[float, list[str]] = (-POLL, [])
        self.is_waiting, self.chose_device = False, device is None
        self.gate, self.calls, self.suspects = Condition(), 0, 0

    @cached_property
    def client(self) -> Any:
        return self.connect()

    @property
    def device(self) -> torch.device:
        if self.asked is None:
            self.asked = self.call(device_type, None)
        return torch.device(self.asked)

    def workers(self) -> list[str]:
        """Those that are not refused."""
        with self.lock:
            if time.monotonic() - self.seen[0] > POLL:
                self.look_again()
            present = self.seen[1]
            if present and {*present} <= self.refused.keys():
                raise ClusterError(
                    f"No worker of the cluster can be used, as {self.refused[present[0]]}. Give "
                    "the workers the caller's environment and models. What was finished is kept."
                )
            return [address for address in present if address not in self.refused]

    def look_again(self) -> None:
        client = self.client
        try:
            present = list(client.nthreads())
        except (AttributeError, OSError, RuntimeError) as error:  # a closed client has no link
            raise self.lost() from error
        if not self.is_stopping:
            for address in (x for x in self.seen[1] if x not in present):
                self.say(f"The worker at {address} is gone.")
            if self.is_remote and not present and not self.is_waiting:
                self.say("The cluster has no worker. This waits for one; Ctrl-C loses nothing.")
        self.seen, self.is_waiting = (time.monotonic(), present), not present

    def lost(self) -> ClusterError:
        return ClusterError("The Dask scheduler is gone. What was finished is kept; run again.")

    def width(self) -> int:
        # Each worker has one call under way and one waiting, while a third's files are written.
        return 3 * max(1, len(self.workers()))

    def clear(self) -> None:
        self.stage, self.packed = uuid.uuid4().hex, {}

    def release(self) -> None:
        """Frees the memory of workers that outlive the run."""
        self.clear()
        if "client" in vars(self):
            with suppress(OSError, RuntimeError):
                from distributed import fire_and_forget

                parcels = self.parcels(nothing, None)
                fire_and_forget([self.submit(parcels, [each]) for each in self.workers()])

    def parcels(
        self, function: Callable[..., Any], subject: Any, *arguments: Any
    ) -> tuple[bytes, bytes]:
        with self.lock:
            if id(subject) not in self.packed:
                self.packed[id(subject)] = subject, pack((own_families(), subject))
            packed = self.packed[id(subject)][1]
        return packed, pickle.dumps((function, arguments))

    def submit(self, parcels: tuple[bytes, bytes], workers: list[str] | None) -> Any:
        task = entry(numbers_gpus=self.asked == "cuda" and not self.is_remote)
        about = own_code(), self.stage, self.asked
        return self.client.submit(task, *about, *parcels, pure=False, workers=workers)

    def attempt(self, parcels: tuple[bytes, bytes]) -> Reply | None:
        """None if it must be sent again."""
        # Until a worker is refused, Dask is free to use any, also one that joins later.
        workers = self.workers()
        if not (allowed := workers if self.refused else None) and self.refused:
            time.sleep(POLL)
            return None
        future = self.submit(parcels, allowed)
        while not self.is_stopping and (allowed is None or {*allowed} & {*self.workers()}):
            try:
                address, answer = future.result(timeout=POLL)
            except TimeoutError:
                self.workers()
                continue
            except (CancelledError, OSError) as error:
                raise self.lost() from error
            if isinstance(answer, bytes):
                reply: Reply = pickle.loads(answer)
                return reply
            if self.refused.setdefault(address, answer) is answer:
                self.say(f"The worker at {address} is refused, as {answer}.")
            break
        return None

    @contextmanager
    def admitted(self, alone: bool) -> Iterator[None]:
        """A call that is to be `alone` waits for the others to end, and keeps new ones waiting."""
        with self.gate:
            self.suspects += alone
            self.gate.wait_for(lambda: not (self.calls if alone else self.suspects))
            self.calls += 1
        try:
            yield
        finally:
            with self.gate:
                self.calls, self.suspects = self.calls - 1, self.suspects - alone
                self.gate.notify_all()

    def reply_to(self, parcels: tuple[bytes, bytes]) -> Reply:
        # Dask blames a worker's death on the calls that only waited there too. So a call that it
        # gives up is tried once more, with no other under way.
        for alone in (False, True):
            with self.admitted(alone), suppress(KilledWorker):
                while not self.is_stopping:
                    if reply := self.attempt(parcels):
                        return reply
                raise Stopped
        raise WorkerDiedError("Each worker that tried it died, perhaps of lack of memory.")

    def call(self, function: Callable[..., T], subject: Any, *arguments: Any) -> T:
        reply = self.reply_to(self.parcels(function, subject, *arguments))
        for message, category in reply.warned:
            warn(message, category)
        if reply.error:
            raise reply.error
        value: T = reply.value
        return value
