"""A control that the paper lacks: what sampling several times gives."""

from contextlib import nullcontext
from dataclasses import replace

import torch
from PIL.Image import Image
from pydantic import Field

from oracle_repro.methods.gaussian import Gaussian
from oracle_repro.methods.job import Job, Outcome, best_of
from oracle_repro.methods.search.scored import ScoredSearch


class BestOfN(ScoredSearch):
    """Draws n images, and keeps the noise of the best. The first is from the seed's own noise."""

    id, effort, chooses = "best-of-n", "n", True

    n: int = Field(default=4, ge=1, le=10_000)

    def passes(self, steps: int, branches: int) -> float:
        return (self.n - 1) * steps * branches  # the image that it keeps is not drawn again

    def builds_on(self) -> Gaussian | None:
        return Gaussian() if self.n > 1 else None

    def run(self, job: Job) -> Outcome:
        metric, scores = self.metric(job), []
        kept: dict[int, Image] = {}
        for number in range(self.n):
            if job.earlier and number == 0:
                images = job.earlier.images
            else:  # every draw costs the same, so the second can be charged for the first too
                with job.meter.twice() if job.earlier and number == 1 else nullcontext():
                    images = job.images(job.other_noise(number))
            scores.append(job.scorers.score(images, metric))
            leaders = torch.stack(scores).argmax(dim=0).tolist()
            kept |= {i: image for i, image in enumerate(images) if leaders[i] == number}
        return replace(best_of(torch.stack(scores), job, "chosen"), images=list(kept.values()))
