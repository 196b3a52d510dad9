"""A control that the paper lacks: what chance alone gives."""

import torch

from oracle_repro.methods.job import Job, Outcome
from oracle_repro.methods.oracle.method import Oracle
from oracle_repro.methods.sphere import angle_between, geodesic_step


class RandomRotation(Oracle):
    """Turns each sample exactly as far as Oracle would, in a random direction.

    Oracle's path bends, so it ends nearer than N·η. It is run to find that angle.
    """

    id = "random-rotation"

    def run(self, job: Job) -> Outcome:
        z = job.initial.flatten(1)
        with job.meter.paused():
            angles = angle_between(z, self.turn(job).latents.flatten(1).to(z)).tolist()
        directions = job.other_noise(1).flatten(1)
        rows = [geodesic_step(*row) for row in zip(z, directions, angles, strict=True)]
        details = [{"angle": angle} for angle in angles]
        return Outcome(torch.stack(rows).view_as(job.initial), details=details)
