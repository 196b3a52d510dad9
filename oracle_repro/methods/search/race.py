"""Several seeds for each sample, sampled side by side, of which ever fewer go on."""

import torch
from PIL.Image import Image
from torch import Tensor

from oracle_repro.errors import NonFiniteGradientError
from oracle_repro.methods.job import Job, Outcome


def step_at(share: float, steps: int) -> int:
    """How many steps lie before this share of the way. At least one is left."""
    return min(round(share * steps), steps - 1)


def too_few_steps(job: Job) -> str | None:
    if job.sampling.num_inference_steps > 1:
        return None
    return "it judges seeds before they are finished, so it needs several sampling steps"


class Race:
    """The trajectory's rows are whole batches, so row i always belongs to sample i % batch."""

    def __init__(self, job: Job, count: int) -> None:
        self.noises = torch.cat([job.other_noise(number) for number in range(count)])
        self.trajectory, self.batch = job.trajectory(self.noises), len(job.initial)
        self.rows = torch.arange(len(self.noises))  # of `noises`, that are still running

    def run_to(self, share: float) -> None:
        self.trajectory.step(step_at(share, self.trajectory.steps) - self.trajectory.taken)

    def keep(self, count: int, scores: Tensor) -> None:
        """Each sample's best. In a tie the earlier seed stays; the first is its own."""
        if not (scores.isfinite() | scores.isneginf()).all():  # a blanked image has the second
            raise NonFiniteGradientError("A seed's score is NaN; use bfloat16 or float32.")
        order = scores.cpu().view(-1, self.batch).argsort(dim=0, descending=True, stable=True)
        rows = (self.batch * order[:count].sort(dim=0).values + torch.arange(self.batch)).flatten()
        self.trajectory, self.rows = self.trajectory.select(rows), self.rows[rows]

    def outcome(self, images: list[Image] | None = None) -> Outcome:
        """Once each sample has one seed left. It is finished, unless its image is given."""
        details = [{"chosen": row // self.batch} for row in self.rows.tolist()]
        return Outcome(self.noises[self.rows], [], details, images or self.trajectory.finish())
