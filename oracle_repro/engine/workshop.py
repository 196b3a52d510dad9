"""A loaded model, and the steps from a batch of samples to its noise and its images."""

import random
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch

from oracle_repro.devices import free_bytes, free_memory
from oracle_repro.engine.order import Order, Sample
from oracle_repro.engine.reasons import reason_for
from oracle_repro.engine.store.files import key_of
from oracle_repro.errors import (
    ModelUnavailableError,
    OutOfMemoryError,
    PluginError,
    UnmovedWarning,
)
from oracle_repro.methods.base import Method
from oracle_repro.methods.calls import make_job
from oracle_repro.methods.job import Job
from oracle_repro.methods.prepare import Finished, PreparedNoise, finish, prepare
from oracle_repro.models.families import model_for
from oracle_repro.models.state import State, changes, state_of
from oracle_repro.plugins.blame import blaming

SHARE_OF_FREE = 0.7  # that a batch may take; the rest is for the gaps that an allocator leaves


def root_mean_square(z: torch.Tensor) -> float:
    return z.cpu().double().square().mean().sqrt().item()


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """The global generators of Python, NumPy and PyTorch, which are put back afterwards."""
    before = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([device] * (device.type == "cuda")):
            for start in (random.seed, np.random.seed, torch.manual_seed):
                start(seed)
            yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])


def release(error: BaseException | None) -> None:
    """Drops the tensors that the frames of a failed pass still hold."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__ or error.__context__
    free_memory()


class Workshop:
    """Only its copy of a method loads scorers, so no more than one row's are in memory."""

    def __init__(self, load: Callable[[], Any], side: int | None = None) -> None:
        """`side` is that of the images, where it is not the experiment's."""
        self.load, self.side = load, side
        self.row: tuple[Any, Method] | None = None
        self.short: set[str] = set()  # the rows whose activations did not fit
        self.room: dict[str, int] = {}  # by row: the samples that fit at once
        self.barred: dict[str, str] = {}  # the rows that changed the pipeline, and what to say
        self.runs: dict[str, float] = {}  # the operations of one plain image
        self.state: State | None = None  # of the pipeline, before the present row began
        self.touched_by: str | None = None  # the plug-in's row that last had the pipeline
        self.recomputes = False  # the pipeline came with that turned on

    @cached_property
    def pipe(self) -> Any:
        try:
            pipe = self.load()
            self.recomputes = model_for(pipe).denoiser.is_gradient_checkpointing
        except ModelUnavailableError:
            raise
        except Exception as error:  # so that it is not taken for the fault of a sample
            raise ModelUnavailableError(reason_for(error)) from error
        pipe.set_progress_bar_config(disable=True)
        return pipe

    def close(self) -> None:
        self.row = self.state = self.touched_by = None
        if vars(self).pop("pipe", None) is not None:
            free_memory()

    def job(self, order: Order, batch: Sequence[Sample]) -> Job:
        sampling = {name: value for name, value in order.setup if name != "dtype"}
        sampling |= {"height": self.side, "width": self.side} if self.side else {}
        return make_job(self.pipe, [s.prompt for s in batch], [s.seed for s in batch], **sampling)

    @contextmanager
    def guarding(self, order: Order, job: Job) -> Iterator[None]:
        """If a plug-in changes the pipeline, its row ends and the model is loaded anew."""
        self.state = before = self.state or state_of(self.pipe)
        try:
            # So that `torch.randn` repeats from run to run, but is not the seeds' own noise.
            with blaming(), seeded(int(key_of(job.seeds)[:8], 16), job.model.device):
                yield
        except OutOfMemoryError as error:
            release(error)
            raise
        finally:
            if changed := changes(before, state_of(self.pipe)):
                self.close()
                self.barred[order.row] = (
                    f"{order.row} changed the pipeline's {changed[0]}, which would spoil every "
                    "later image. A plug-in must leave the pipeline as it found it."
                )
                raise PluginError(self.barred[order.row])

    def noise(
        self, order: Order, batch: list[Sample], alter: Callable[[Job], Job] = lambda job: job
    ) -> tuple[Job, PreparedNoise]:
        """A row recomputes its activations once it has run out of memory, and not before."""
        if order.row in self.barred:
            raise PluginError(self.barred[order.row])
        if self.touched_by not in (None, order.row):  # no guard sees all that a plug-in may do
            self.close()
        self.touched_by = order.row if order.is_plugin else None
        if (row := (order.row, order.method.settings())) != (self.row and self.row[0]):
            self.row, self.state = (row, order.method.changed().on(order.traits)), None
        assert self.row
        job = alter(self.job(order, batch))
        job.model.recompute(self.recomputes or order.row in self.short)
        try:
            with (
                warnings.catch_warnings(action="ignore", category=UnmovedWarning),  # it is counted
                self.guarding(order, job) if order.runs_plugin else nullcontext(),
            ):
                return job, prepare(job, self.row[1])
        except OutOfMemoryError:
            is_too_many = order.fits_memory and len(batch) > 1
            if (
                is_too_many
                or order.row in self.short
                or not (order.method.differentiates or order.is_plugin)
            ):
                raise
        self.short.add(order.row)
        free_memory()
        return self.noise(order, batch, alter)

    def finish(self, job: Job, noise: PreparedNoise) -> Finished:
        finished = finish(job, noise, self.runs.get(job.unit, 0))
        self.runs[job.unit] = finished.run
        return finished

    def runs_of(self, job: Job, noise: PreparedNoise) -> float:
        """What `finish` would find, but it draws no image once the unit is known."""
        if job.unit not in self.runs:
            self.finish(job, noise)
        return noise.runs(self.runs[job.unit])

    def note_memory(self, order: Order, peak_bytes: int, count: int) -> None:
        """A row's first batch shows how many of its samples fit."""
        device = model_for(self.pipe).device if order.fits_memory else None
        if device and device.type == "cuda" and order.row not in self.room:
            each = max(1, peak_bytes - torch.cuda.memory_allocated(device)) / count
            self.room[order.row] = max(1, int(SHARE_OF_FREE * free_bytes(device) / each))
