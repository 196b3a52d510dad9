"""What the searches that need a scorer share."""

from typing import Any

import torch

from oracle_repro.errors import InputError
from oracle_repro.methods.base import Method
from oracle_repro.methods.job import Job
from oracle_repro.methods.scorers import USUAL_SCORER
from oracle_repro.metrics.base import Metric
from oracle_repro.models.traits import Traits
from oracle_repro.plugins.ownership import is_built_in


def can_rank(kind: type[Metric]) -> bool:
    """A plain function does not say which way is better, and its highest value wins."""
    is_unsaid = kind.higher_is_better is None and not is_built_in(kind)
    return kind.per_image and bool(kind.higher_is_better or is_unsaid)


class ScoredSearch(Method):
    traced = "Best score so far"

    scorer: Any = USUAL_SCORER  # whatever `load_metric` takes

    def model_post_init(self, _: Any) -> None:
        if not can_rank(type(metric := self.scorers[0])):
            raise InputError(f"{metric.name} does not rank single images, so it cannot choose one.")

    def defaults_on(self, traits: Traits) -> dict[str, Any]:
        return {"scorer": traits.scorer} if traits.scorer else {}

    def scorer_names(self) -> list[Any]:
        return [self.scorer]

    def metric(self, job: Job) -> Metric:
        return self.load_scorers(job, torch.float32)[0]
