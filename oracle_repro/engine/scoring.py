"""Scores the stored samples, with one metric in memory at a time."""

from functools import partial

import torch

from oracle_repro.devices import dtype_name, free_memory
from oracle_repro.engine.audit import Compute, audit_scores
from oracle_repro.engine.failures import Attempts
from oracle_repro.engine.plan import Arm, Plan, Sample
from oracle_repro.engine.provenance import environment
from oracle_repro.engine.store.files import Record
from oracle_repro.engine.store.samples import Stored
from oracle_repro.engine.work import Work
from oracle_repro.metrics.base import Metric, Rows


def by_metric(metric: Metric, arm: Arm, samples: list[Stored]) -> tuple[Rows, Record]:
    rows = metric.measure((s.image() for s in samples), [s.prompt for s in samples])
    origin = environment(metric.device) | {"dtype": dtype_name(metric.dtype)}
    return rows, {"scale": metric.scale, "unit": metric.unit, "provenance": origin}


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
    attempts, task = Attempts(arms[0].plan.store, name), f"Scoring {name}"
    count, tasks = work.tasks(arms, lambda arm, x: len(arm.unscored(name, arm.stored(x))), task)
    work.scores += count * (name in arms[0].plan.experiment.metric_classes)
    attempts.run(partial(score_batch, name, compute), tasks)
    return attempts


def score(plan: Plan, arms: list[Arm], work: Work) -> None:
    for name in dict.fromkeys(name for arm in arms for name in arm.metrics):
        compute = partial(by_metric, plan.metric(name))
        work.note(audit_scores([a for a in plan.arms if name in a.metrics], name, compute))
        attempts = score_arms([arm for arm in arms if name in arm.metrics], name, compute, work)
        del compute  # so that its network is gone before the next one loads
        if attempts.successes or attempts.failed or work.audits:
            free_memory()
        if attempts.curable:
            wider = plan.experiment.metric_classes[name](plan.device, torch.float64)
            attempts.retry(partial(score_batch, name, partial(by_metric, wider)), work.progress)
            del wider
        work.losses += attempts.losses()
