"""A control that the paper lacks: what sampling several times gives."""

from dataclasses import replace
from typing import Any

import torch
from PIL.Image import Image
from pydantic import Field

from oracle_repro.errors import InputError
from oracle_repro.methods.base import Method
from oracle_repro.methods.job import Job, Outcome, best_of
from oracle_repro.methods.scorers import USUAL_SCORER
from oracle_repro.metrics.base import Metric
from oracle_repro.models.traits import Traits
from oracle_repro.plugins.ownership import is_built_in


def can_rank(kind: type[Metric]) -> bool:
    """A plain function does not say which way is better, and its highest value wins."""
    is_unsaid = kind.higher_is_better is None and not is_built_in(kind)
    return kind.per_image and bool(kind.higher_is_better or is_unsaid)


class BestOfN(Method):
    """Draws n images, and keeps the noise of the best. The first is from the seed's own noise."""

    id, traced, effort, chooses = "best-of-n", "Best score so far", "n", True

    n: int = Field(default=4, ge=1, le=10_000)
    scorer: Any = USUAL_SCORER  # whatever `load_metric` takes

    def model_post_init(self, _: Any) -> None:
        if not can_rank(type(metric := self.scorers[0])):
            raise InputError(f"{metric.name} does not rank single images, so it cannot choose one.")

    def defaults_on(self, traits: Traits) -> dict[str, Any]:
        return {"scorer": traits.scorer} if traits.scorer else {}

    def scorer_names(self) -> list[Any]:
        return [self.scorer]

    def passes(self, steps: int, branches: int) -> float:
        return (self.n - 1) * steps * branches  # the image that it keeps is not drawn again

    def run(self, job: Job) -> Outcome:
        (metric,) = self.load_scorers(job, torch.float32)
        scores = []
        kept: dict[int, Image] = {}
        for number in range(self.n):
            images = job.images(job.other_noise(number))
            scores.append(job.scorers.score(images, metric))
            leaders = torch.stack(scores).argmax(dim=0).tolist()
            kept |= {i: image for i, image in enumerate(images) if leaders[i] == number}
        return replace(best_of(torch.stack(scores), job, "chosen"), images=list(kept.values()))
