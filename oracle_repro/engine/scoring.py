"""Scores the stored samples, with one metric in memory at a time."""

from functools import partial

import torch

from oracle_repro.engine.audit import Compute, audit_scores
from oracle_repro.engine.crew.desk import Scorer
from oracle_repro.engine.errands import score_images
from oracle_repro.engine.failures import Attempts, tasks_for
from oracle_repro.engine.order import Sample
from oracle_repro.engine.plan import Arm, Plan
from oracle_repro.engine.store.files import Record
from oracle_repro.engine.store.samples import Stored
from oracle_repro.engine.work import Work
from oracle_repro.metrics.base import Rows

SCORED_TOGETHER = 8  # images: enough to keep a GPU busy, and few enough to send at once


def by_metric(scorer: Scorer, arm: Arm, samples: list[Stored]) -> tuple[Rows, Record]:
    images, prompts = [s.image() for s in samples], [s.prompt for s in samples]
    return arm.plan.crew.call(score_images, scorer, images, prompts)


def score_batch(name: str, compute: Compute, arm: Arm, batch: list[Sample]) -> None:
    """The whole batch is computed, and only what is absent is written."""
    arm.shelf.logs.catch_up()
    found = [sample for sample in arm.stored(batch) if arm.plan.can_score(name, sample.prompt)]
    if absent := {sample.id for sample in arm.unscored(name, found)}:
        rows, about = compute(arm, found)
        new = {
            sample.id: row for sample, row in zip(found, rows, strict=True) if sample.id in absent
        }
        arm.shelf.logs.add(*arm.plan.scorers[name], new, about)


def score_arms(arms: list[Arm], name: str, compute: Compute, work: Work) -> Attempts:
    attempts = Attempts(plan := arms[0].plan, name, work.progress)
    size = SCORED_TOGETHER if (is_metric := name in plan.experiment.metric_classes) else 1
    count, tasks = tasks_for(arms, lambda arm, x: len(arm.unscored(name, arm.stored(x))), size)
    work.scores += count * is_metric
    attempts.run(partial(score_batch, name, compute), tasks, f"Scoring {name}")
    return attempts


def score(plan: Plan, arms: list[Arm], work: Work) -> None:
    for name in dict.fromkeys(name for arm in arms for name in arm.metrics):
        kind = plan.experiment.metric_classes[name]
        compute, wider = (
            partial(by_metric, Scorer(kind, x)) for x in (torch.float32, torch.float64)
        )
        try:
            work.note(audit_scores([a for a in plan.arms if name in a.metrics], name, compute))
            attempts = score_arms([arm for arm in arms if name in arm.metrics], name, compute, work)
            attempts.retry(partial(score_batch, name, wider))
        finally:
            plan.crew.clear()
        work.losses += attempts.losses()
