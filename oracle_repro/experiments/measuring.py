"""Scores the stored images, with one metric in memory at a time."""

from collections.abc import Callable, Iterator
from functools import partial

import torch

from oracle_repro.devices import free_memory
from oracle_repro.experiments.plan import Plan, Sample
from oracle_repro.experiments.provenance import environment
from oracle_repro.experiments.store import Store, key_of
from oracle_repro.experiments.survey import Gaps
from oracle_repro.experiments.workers import Progress, share
from oracle_repro.metrics.base import Metric


def score_batch(store: Store, metric: Metric, batch: list[Sample]) -> None:
    fields = [sample.score_fields(metric) for sample in batch]
    present = [store.has("scores", key_of(each)) for each in fields]
    if all(present) or not all(store.has("images", sample.key) for sample in batch):
        return
    rows = metric.measure((store.image(s.key) for s in batch), [s.prompt for s in batch])
    about = {"scale": metric.scale, "unit": metric.unit, "provenance": environment(metric.device)}
    for each, row, stored in zip(fields, rows, present, strict=True):
        if not stored:
            store.write("scores", each, torch.tensor(row, dtype=metric.dtype), **about)


def tasks(
    store: Store, metric: Metric, all_gaps: list[Gaps]
) -> Iterator[tuple[str, Callable[[], None]]]:
    for gaps in all_gaps:
        for number, batch in enumerate(gaps.line.batches()):
            if number in gaps.batches[metric.name]:
                name = key_of(batch[0].score_fields(metric))
                yield name, partial(score_batch, store, metric, batch)


def measure(plan: Plan, store: Store, all_gaps: list[Gaps], progress: Progress) -> None:
    for name in plan.metrics:
        if unfinished := [gaps for gaps in all_gaps if name in gaps.batches]:
            total = sum(len(gaps.batches[name]) for gaps in unfinished)
            work = tasks(store, plan.metric(name), unfinished)
            share(store, progress(work, total, f"Scoring {name}"))
            free_memory()
