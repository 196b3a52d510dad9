"""Zero-order search (Ma et al. 2025, arXiv 2501.09732): move to a noise's best neighbour."""

import math

import torch
from PIL.Image import Image
from pydantic import Field
from torch import Tensor

from oracle_repro.methods.job import Job, Outcome
from oracle_repro.methods.search.scored import ScoredSearch
from oracle_repro.methods.sphere import spherical_step


class ZeroOrder(ScoredSearch):
    """Each noise that it tries costs a run. It returns the best of them all."""

    id, effort = "zero-order", "rounds"

    rounds: int = Field(default=4, ge=1, le=1000)
    neighbours: int = Field(default=4, ge=1, le=1000)
    similarity: float = Field(default=0.95, ge=0, le=1)  # λ, the cosine between pivot and neighbour

    def briefly(self) -> "ZeroOrder":
        return self.changed(rounds=1, neighbours=1)

    def passes(self, steps: int, branches: int) -> float:
        return self.rounds * self.neighbours * steps * branches  # if it never draws a new pivot

    def run(self, job: Job) -> Outcome:
        metric, everyone = self.metric(job), list(range(len(job.initial)))
        best: dict[int, tuple[float, Tensor, Image]] = {}
        traces: list[list[float]] = [[] for _ in everyone]

        def try_out(noise: Tensor, rows: list[int]) -> Tensor:
            images = (part := job.of_rows(rows)).images(noise[rows])
            scores = job.scorers.score(images, metric, part.prompts)
            for row, score, image in zip(rows, scores.tolist(), images, strict=True):
                if row not in best or score > best[row][0]:
                    best[row] = score, noise[row].clone(), image
                traces[row].append(best[row][0])
            return scores

        pivot, stuck = job.initial.clone(), everyone
        value = torch.zeros(len(everyone), dtype=torch.float64)
        for first in range(0, self.rounds * (self.neighbours + 1), self.neighbours + 1):
            if stuck:  # where no neighbour won, the search starts again from a new noise
                pivot[stuck] = job.other_noise(first)[stuck]
                value[stuck] = try_out(pivot, stuck)
            ways = (job.other_noise(first + 1 + number) for number in range(self.neighbours))
            near = torch.stack([spherical_step(pivot, w, math.acos(self.similarity)) for w in ways])
            top, which = torch.stack([try_out(each, everyone) for each in near]).max(dim=0)
            stuck = [row for row in everyone if top[row] <= value[row]]
            pivot, value = near[which, everyone], top
        _, noises, images = zip(*map(best.__getitem__, everyone), strict=True)
        return Outcome(torch.stack(noises), traces, images=list(images))
