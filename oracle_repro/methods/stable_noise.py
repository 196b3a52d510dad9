"""Stable Noise (Qi et al. 2024): prefer noise that sampling and then inversion give back.

No code was found, and its paper was not read in full: docs/baselines.md says which parts are
second-hand.
"""

import math
from collections.abc import Callable
from typing import Self

import torch
from pydantic import Field
from torch import Tensor

from oracle_repro.methods.base import Method
from oracle_repro.methods.job import Job, Outcome, best_of
from oracle_repro.methods.sphere import direction, length
from oracle_repro.models.levels import descend, invert


def as_published(one_step: bool) -> tuple[int, int]:
    """The steps of the round trip and the latent's size D, as the authors had them."""
    return (4, 4 * 64 * 64) if one_step else (10, 4 * 128 * 128)


def stability(z: Tensor, returned: Tensor) -> Tensor:
    """s = cos(z, F(z)), for (batch, D) rows."""
    return (direction(z) * direction(returned)).sum(dim=1)


def instability_gradient(z: Tensor, returned: Tensor) -> Tensor:
    """The gradient of 1 − s, with F(z) held constant."""
    return (stability(z, returned)[:, None] * direction(z) - direction(returned)) / length(z)


class RoundTrip(Method):
    traced = "Stability"
    requires = ("denoise",)

    round_trip_steps: int | None = Field(default=None, ge=1, le=999)  # as published
    sampling_guidance: float | None = Field(default=None, ge=0, le=1000)  # that of the image
    inversion_guidance: float = Field(default=1.0, ge=0, le=1000)

    def briefly(self) -> Self:
        return self.changed(**{str(self.effort): 1}, round_trip_steps=1)

    def passes(self, steps: int, branches: int) -> float:
        trips: int = getattr(self, str(self.effort))
        return trips * (self.round_trip_steps or as_published(steps == 1)[0]) * (branches + 1)

    def round_trip(self, job: Job) -> Callable[[Tensor], Tensor]:
        """F, on (batch, D) rows."""
        model = job.model
        down = model.predictor(job.texts, job.sampling, self.sampling_guidance)
        up = model.predictor(job.texts, job.sampling, self.inversion_guidance)
        steps, _ = as_published(model.traits.one_step)
        levels, kind = model.levels(self.round_trip_steps or steps), model.output_kind

        def there_and_back(z: Tensor) -> Tensor:
            clean = descend(down, kind, z.view_as(job.initial), levels)
            return invert(up, kind, clean, levels).flatten(1)

        return there_and_back


class StableSelection(RoundTrip):
    id, effort, chooses = "stable-noise-selection", "candidates", True

    candidates: int = Field(default=100, ge=1, le=10_000)

    def run(self, job: Job) -> Outcome:
        there_and_back = self.round_trip(job)
        noises = (job.other_noise(number).flatten(1) for number in range(self.candidates))
        scores = torch.stack([stability(z, there_and_back(z)) for z in noises])
        return best_of(scores, job, "chosen")


class StableNoise(RoundTrip):
    id, effort = "stable-noise", "iterations"

    iterations: int = Field(default=100, ge=1, le=10_000)
    # At the authors' D. It is scaled, so that a step turns as far.
    learning_rate: float = Field(default=100.0, ge=0, le=1e6)
    momentum: float = Field(default=0.5, ge=0, le=0.999)

    def run(self, job: Job) -> Outcome:
        there_and_back, z = self.round_trip(job), job.initial.flatten(1)
        _, size = as_published(job.model.traits.one_step)
        velocity, trace = torch.zeros_like(z), []
        for step in range(self.iterations):
            returned = there_and_back(z)
            trace.append(stability(z, returned))
            velocity = self.momentum * velocity + instability_gradient(z, returned)
            annealing = (1 + math.cos(math.pi * step / self.iterations)) / 2
            z = z - self.learning_rate * z.shape[1] / size * annealing * velocity
        with job.meter.paused():
            trace.append(stability(z, there_and_back(z)))
        return Outcome(z.view_as(job.initial), torch.stack(trace).T.tolist())
