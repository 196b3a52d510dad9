"""Noise Level Guidance (arXiv 2509.13936): step the noise along guidance's own direction."""

import math

from pydantic import Field
from torch import Tensor

from oracle_repro.methods.base import Method
from oracle_repro.methods.job import Job
from oracle_repro.methods.sphere import direction, length
from oracle_repro.models.levels import gap_factor, level_at


def guided_step(z: Tensor, gap: Tensor, limit: float, jitter: Tensor) -> Tensor:
    """z − d + jitter, at the length √D, where d is the gap clipped to `limit`."""
    clipped = direction(gap) * length(gap).clamp(max=limit)
    return math.sqrt(z.shape[1]) * direction(z - clipped + jitter)


class NoiseLevelGuidance(Method):
    id, effort = "noise-level-guidance", "iterations"
    requires = ("denoise",)

    iterations: int = Field(default=20, ge=1, le=10_000)
    limit: float = Field(default=0.5, ge=0, le=1e6)
    variance: float = Field(default=0.001, ge=0, le=1)  # of the noise that each step adds

    def passes(self, steps: int, branches: int) -> float:
        return 2 * self.iterations

    def run(self, job: Job) -> Tensor:
        model, z = job.model, job.initial.flatten(1)
        predict = model.branch_predictor(job.texts, job.sampling, guided=True)
        kind, last = model.output_kind, model.pipe.scheduler.config.num_train_timesteps - 1
        factor = gap_factor(kind, level_at(model.pipe.scheduler, kind, last))
        for step in range(self.iterations):
            without, with_prompt = predict(z.view_as(job.initial), last)
            gap = factor * (with_prompt - without).flatten(1)
            jitter = self.variance**0.5 * job.other_noise(step + 1).flatten(1)
            z = guided_step(z, gap, self.limit, jitter)
        return z.view_as(job.initial)
