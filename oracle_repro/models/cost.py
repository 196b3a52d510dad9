"""The one meter of cost: operations, network evaluations, seconds and peak memory."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import psutil
import torch
from torch.utils._pytree import tree_leaves

from oracle_repro.models.base import Model
from oracle_repro.models.operations import Operations, kernel_counter
from oracle_repro.models.threads import is_thread
from oracle_repro.precision import Rescaled

WATCH_SECONDS = 0.1  # between two looks at the memory, each of which holds up the timed work


@dataclass(frozen=True)
class Cost:
    """Of the whole batch, without the sampling that follows."""

    seconds: float
    peak_bytes: int  # weights included: allocated on a CUDA device, else resident in the process
    evaluations: dict[str, int]  # by network and direction; each sample of a pass counts
    recomputed: bool  # activations, for lack of memory or after an overflow; that takes longer
    operations: int  # of every network: text encoders, denoiser, decoder, scorers, backward passes


class Stopwatch:
    """Seconds and peak memory on one device."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.seconds, self.peak_bytes, self.running = device, 0.0, 0, False
        self.process = psutil.Process()

    def clock(self) -> float:
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)
        return time.perf_counter()

    def switch(self, running: bool) -> None:
        if running == self.running:
            return
        self.seconds += -self.clock() if running else self.clock()
        if self.device.type == "cuda" and running:
            torch.cuda.reset_peak_memory_stats(self.device)
        self.note_memory()
        self.running = running

    def note_memory(self) -> None:
        on_cuda = self.device.type == "cuda"
        used = (
            torch.cuda.max_memory_allocated(self.device)
            if on_cuda
            else self.process.memory_info().rss
        )
        self.peak_bytes = max(self.peak_bytes, used)

    @contextmanager
    def watching_memory(self) -> Iterator[None]:
        done = threading.Event()

        def watch() -> None:  # the system keeps only the peak of the process's whole life
            while self.device.type != "cuda" and not done.wait(WATCH_SECONDS):
                if self.running:
                    self.note_memory()

        (watcher := threading.Thread(target=watch, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            watcher.join()

    @contextmanager
    def timing(self) -> Iterator[None]:
        with self.watching_memory():
            self.switch(True)
            yield
            self.switch(False)


class Meter(Stopwatch):
    """Also counts operations, and the passes of a pipeline's networks."""

    def __init__(self, model: Model) -> None:
        super().__init__(model.device)
        self.model, self.thread = model, threading.get_ident()
        self.overflows = Rescaled.overflows
        self.evaluations: Counter[str] = Counter()
        self.operations = Operations()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For work that is no part of the method: loading weights, and measuring its result."""
        was_running, counted = self.running, self.operations.count
        self.switch(False)
        try:
            yield
        finally:
            self.operations.count = counted
            self.switch(was_running)

    @contextmanager
    def twice(self) -> Iterator[None]:
        """For work that also stands for as much again, whose result came from a store."""
        started, counted, passes = self.clock(), self.operations.count, self.evaluations.copy()
        yield
        self.seconds += self.clock() - started
        self.operations.count += self.operations.count - counted
        self.evaluations += self.evaluations - passes

    def count(self, network: str, samples: int) -> None:
        if self.running:
            self.evaluations[network] += samples

    def on_call(self, network: str, module: Any, args: Any, kwargs: Any) -> None:
        x = next(iter(args or kwargs.values()))  # in a few pipelines, a list of samples
        # Another thread may be sampling. One with gradients is CUDA's, which repeats our own pass.
        if not (is_thread(self.thread) or getattr(x, "requires_grad", False)):
            return
        self.count(network, len(x))
        self.count_backward(network, x)

    def count_backward(self, network: str, x: Any) -> None:
        """If a gradient comes to reach `x`."""
        if getattr(x, "requires_grad", False):
            samples = len(x)
            x.register_hook(lambda _: self.count(f"{network} backward", samples))

    @contextmanager
    def measuring(self, runs_users_code: bool = True) -> Iterator[None]:
        decoder = getattr(self.model.vae, "decoder", None)
        networks = {"denoiser": self.model.denoiser} | ({"decoder": decoder} if decoder else {})
        with ExitStack() as stack:
            for name, network in networks.items():
                hook = partial(self.on_call, name)
                stack.enter_context(network.register_forward_pre_hook(hook, with_kwargs=True))
            with (
                self.operations.watching(self.model.every_network, runs_users_code),
                self.timing(),
                self.operations,
            ):
                yield

    @contextmanager
    def watching_scripts(self) -> Iterator[None]:
        """TorchScript makes no Python calls, so it is run again, untimed, to be counted."""

        def call(module: Any, *args: Any, **kwargs: Any) -> Any:
            output = torch.nn.Module.__call__(module, *args, **kwargs)
            if is_thread(self.thread) and self.running:
                with self.paused(), torch.no_grad(), kernel_counter() as counter:
                    module.forward(*args, **kwargs)
                first = next(filter(torch.is_tensor, tree_leaves(output)), torch.zeros(0))
                self.operations.add(first, counter.get_total_flops(), counter.get_total_flops())
            return output

        # A global hook would slow every other network.
        with patch.object(torch.jit.ScriptModule, "__call__", call):
            yield

    def cost(self) -> Cost:
        model = self.model
        always = model.denoiser.is_gradient_checkpointing
        sometimes = model.recomputed or Rescaled.overflows > self.overflows
        recomputed = "denoiser backward" in self.evaluations and (always or sometimes)
        counts = dict(self.evaluations)
        return Cost(self.seconds, self.peak_bytes, counts, recomputed, self.operations.count)
