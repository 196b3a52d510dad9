"""A crew of one: this process.

A task reads from the store, has the crew `call` the networks, and writes to the store. Beside an
accelerator, tasks run in threads, so that one's files are encoded, hashed and written while the
next one's networks run. The networks themselves stay in the thread that started the run.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import torch

from oracle_repro.engine.crew.desk import Desk
from oracle_repro.engine.reasons import detached

T = TypeVar("T")

MOST_TASKS = 512  # under way at once; each has a thread


class Stopped(BaseException):
    """Ends a task whose run has ended. It is no failure of a sample, so no task catches it."""


class Crew:
    is_remote = False  # whether its workers may be on other machines, with files of their own
    chose_device = False  # itself, because the user named none

    def __init__(self, device: torch.device) -> None:
        self.desk, self.owner = Desk(device), threading.current_thread()
        self.events: SimpleQueue[Callable[[], object]] = SimpleQueue()  # for the owner to run
        self.is_stopping = False

    @property
    def device(self) -> torch.device:
        """Of its workers."""
        return self.desk.device

    def width(self) -> int:
        """How many tasks to keep under way. On a CPU, a thread would only slow the networks."""
        return 1 if self.device.type == "cpu" else 3

    def clear(self) -> None:
        """The networks that it holds are no longer needed."""
        self.desk.clear()

    def call(self, function: Callable[..., T], subject: Any, *arguments: Any) -> T:
        """`function(desk, subject, *arguments)` on a worker. Many calls share one subject."""
        work = partial(self.desk.do, function, subject, *arguments)
        if threading.current_thread() is self.owner:
            return work()
        answer: Future[T] = Future()
        self.events.put(partial(self.answer, work, answer))
        return answer.result()

    def answer(self, work: Callable[[], T], answer: Future[T]) -> None:
        try:
            if not self.is_stopping:
                answer.set_result(work())
        except Exception as error:
            answer.set_exception(detached(error))
        finally:
            if not answer.done():
                answer.set_exception(Stopped())

    def each(self, tasks: Iterable[Callable[[], T]]) -> Iterator[T]:
        """Their results, as they finish."""
        self.owner, waiting = threading.current_thread(), list(tasks)[::-1]
        if not waiting or self.width() == 1:
            yield from (task() for task in waiting[::-1])
            return
        running: list[Future[T]] = []
        with ThreadPoolExecutor(MOST_TASKS) as pool:
            try:
                while waiting or running:
                    while waiting and len(running) < min(self.width(), MOST_TASKS):
                        running.append(pool.submit(copy_context().run, waiting.pop()))
                        running[-1].add_done_callback(lambda _: self.events.put(lambda: None))
                    yield from (future.result() for future in self.finished(running))
            finally:  # what has been computed is still written
                self.is_stopping = True
                while running:
                    self.finished(running)
                self.is_stopping = False

    def finished(self, running: list[Future[T]]) -> list[Future[T]]:
        """Serves one event, and takes out the tasks that are done."""
        with suppress(Empty):
            self.events.get(timeout=1)()  # a worker may join meanwhile
        for future in (done := [future for future in running if future.done()]):
            running.remove(future)
        return done
