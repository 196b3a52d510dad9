"""A control that the paper lacks: what chance alone gives."""

import math

import torch
from pydantic import Field

from oracle_repro.methods.job import Job, Outcome
from oracle_repro.methods.oracle.method import Oracle
from oracle_repro.methods.sphere import angle_between, geodesic_step


class RandomRotation(Oracle):
    """Turns each sample in a random direction: by `angle`, or else exactly as far as Oracle would.

    Oracle's path bends, so it ends nearer than N·η. It is run to find that angle.
    """

    id, effort = "random-rotation", None  # type: ignore[assignment]

    angle: float | None = Field(default=None, ge=0, le=math.pi)

    def passes(self, steps: int, branches: int) -> float:
        return super().passes(steps, branches) if self.angle is None else 0

    def builds_on(self) -> Oracle | None:
        settings = {name: x for name, x in self.given().items() if name in Oracle.model_fields}
        return Oracle(**settings) if self.angle is None else None

    def misfit(self, job: Job) -> str | None:
        return super().misfit(job) if self.angle is None else None

    def run(self, job: Job) -> Outcome:
        z, angles = job.initial.flatten(1), [self.angle or 0.0] * len(job.initial)
        if self.angle is None:
            with job.meter.paused():
                turned = job.as_noise((job.earlier or self.turn(job)).latents)
                angles = angle_between(z, turned.flatten(1).to(z)).tolist()
        directions = job.other_noise(1).flatten(1)
        rows = [geodesic_step(*row) for row in zip(z, directions, angles, strict=True)]
        details = [{"angle": angle} for angle in angles]
        return Outcome(torch.stack(rows).view_as(job.initial), details=details)
