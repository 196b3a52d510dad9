"""A loaded model, and the steps from a batch of samples to its noise and its images."""

import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np
import torch

from oracle_repro.devices import free_memory
from oracle_repro.engine.failures import reason_for
from oracle_repro.engine.plan import Arm, Sample
from oracle_repro.engine.provenance import provenance
from oracle_repro.engine.store.files import Record, key_of
from oracle_repro.engine.store.samples import Stored
from oracle_repro.errors import (
    InputError,
    ModelUnavailableError,
    OutOfMemoryError,
    PluginError,
    UnmovedWarning,
)
from oracle_repro.methods.base import Gauge, Method
from oracle_repro.methods.calls import make_job
from oracle_repro.methods.job import Job
from oracle_repro.methods.prepare import Finished, PreparedNoise, finish, prepare
from oracle_repro.metrics.base import Rows
from oracle_repro.models.borrow import borrowed
from oracle_repro.models.families import model_for
from oracle_repro.models.state import State, changes, state_of
from oracle_repro.plugins.blame import blaming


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


class Workshop:
    """Only its copy of a method loads scorers, so no more than one row's are in memory."""

    def __init__(self, load: Callable[[], Any], side: int | None = None) -> None:
        """`side` is that of the images, where it is not the experiment's."""
        self.load, self.side = load, side
        self.row: tuple[Any, Method] | None = None
        self.short: set[str] = set()  # the rows whose activations did not fit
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

    def job(self, arm: Arm, batch: Sequence[Sample]) -> Job:
        sampling = {name: value for name, value in arm.setup if name != "dtype"}
        sampling |= {"height": self.side, "width": self.side} if self.side else {}
        return make_job(self.pipe, [s.prompt for s in batch], [s.seed for s in batch], **sampling)

    @contextmanager
    def guarding(self, arm: Arm, job: Job) -> Iterator[None]:
        """If a plug-in changes the pipeline, its row ends and the model is loaded anew."""
        self.state = before = self.state or state_of(self.pipe)
        try:
            # So that `torch.randn` repeats from run to run, but is not the seeds' own noise.
            with blaming(), seeded(int(key_of(job.seeds)[:8], 16), job.model.device):
                yield
        finally:
            if changed := changes(before, state_of(self.pipe)):
                self.close()
                self.barred[arm.row] = (
                    f"{arm.row} changed the pipeline's {changed[0]}, which would spoil every later "
                    "image. A plug-in must leave the pipeline as it found it."
                )
                raise PluginError(self.barred[arm.row])

    def noise(
        self, arm: Arm, batch: list[Sample], alter: Callable[[Job], Job] = lambda job: job
    ) -> tuple[Job, PreparedNoise]:
        """A row recomputes its activations once it has run out of memory, and not before."""
        if arm.row in self.barred:
            raise PluginError(self.barred[arm.row])
        if self.touched_by not in (None, arm.row):  # no guard can see all that a plug-in may do
            self.close()
        self.touched_by = arm.row if arm.recipe else None
        if (row := (arm.row, arm.method.settings())) != (self.row and self.row[0]):
            self.row, self.state = (row, arm.method.changed().on(arm.traits)), None
        assert self.row
        job = alter(self.job(arm, batch))
        job.model.recompute(self.recomputes or arm.row in self.short)
        try:
            with (
                warnings.catch_warnings(action="ignore", category=UnmovedWarning),  # it is counted
                self.guarding(arm, job) if arm.runs_plugin else nullcontext(),
            ):
                return job, prepare(job, self.row[1])
        except OutOfMemoryError:
            if arm.row in self.short or not (arm.method.differentiates or arm.recipe):
                raise
        self.short.add(arm.row)
        free_memory()
        return self.noise(arm, batch, alter)

    def finish(self, job: Job, noise: PreparedNoise) -> Finished:
        finished = finish(job, noise, self.runs.get(job.unit, 0))
        self.runs[job.unit] = finished.run
        return finished

    def runs_of(self, job: Job, noise: PreparedNoise) -> float:
        """What `finish` would find, but it draws no image once the unit is known."""
        if job.unit not in self.runs:
            self.finish(job, noise)
        return noise.runs(self.runs[job.unit])

    def gauge(self, gauge: Gauge, arm: Arm, samples: list[Stored]) -> tuple[Rows, Record]:
        """In batches no larger than the experiment's, which are known to fit."""
        values, size = [], arm.plan.experiment.batch_size
        for part in (samples[start : start + size] for start in range(0, len(samples), size)):
            job = self.job(arm, [Sample(s.prompt, s.record["seed"], "") for s in part])
            latents = torch.stack([s.noise().to(job.model.device, job.model.dtype) for s in part])
            with borrowed(job.model):
                values += gauge.measure(job, job.as_noise(latents))
        if not np.isfinite(rows := np.array(values, dtype=float).reshape(len(samples), 1)).all():
            raise InputError(f"{gauge.name} is not finite.")
        return rows, {"scale": 1, "provenance": provenance(self.pipe)}
