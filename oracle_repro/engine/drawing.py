"""Makes the samples that a store lacks, with one model in memory at a time."""

from contextlib import suppress
from functools import partial
from itertools import groupby

import torch

from oracle_repro.devices import DTYPES
from oracle_repro.engine.audit import SAMPLES, audit_samples, audit_scores
from oracle_repro.engine.errands import draw_samples, gauge_samples
from oracle_repro.engine.failures import Attempts, Loss, Task, tasks_for
from oracle_repro.engine.gathering import is_widened
from oracle_repro.engine.order import Order, Sample
from oracle_repro.engine.plan import Arm, Plan
from oracle_repro.engine.scoring import score_arms
from oracle_repro.engine.store.files import Record
from oracle_repro.engine.store.samples import Stored
from oracle_repro.engine.work import Work
from oracle_repro.errors import BlankedError, ModelUnavailableError, NothingWorkedError
from oracle_repro.images import is_blanked
from oracle_repro.methods.job import Earlier
from oracle_repro.metrics.base import Rows
from oracle_repro.precision import WIDER

MOST_AT_ONCE = 8  # samples, where a GPU takes as many as it has room for


def order_of(arm: Arm, wider: bool) -> Order:
    return arm.wider_order if wider else arm.order


def earlier_of(arm: Arm, batch: list[Sample]) -> Earlier | None:
    """What another row has stored of these samples, if the method would only make it again."""
    if not (other := arm.builds_on):
        return None
    found = [
        x for x in (other.shelf.look_again(s.name) for s in batch) if x and not is_widened(arm, x)
    ]
    if len(found) < len(batch):
        return None
    return Earlier(torch.stack([x.noise() for x in found]), [x.image() for x in found])


def draw_batch(wider: bool, arm: Arm, batch: list[Sample]) -> None:
    """The whole batch is computed, and only what is absent is written."""
    absent = [i for i, sample in enumerate(batch) if not arm.shelf.look_again(sample.name)]
    if not absent:
        return
    earlier = None if wider else earlier_of(arm, batch)
    drawn = arm.plan.crew.call(draw_samples, order_of(arm, wider), batch, earlier)
    blanked = [i for i in absent if is_blanked(drawn[i].image)]
    for i in (i for i in absent if i not in blanked):
        arm.shelf.add(batch[i].name, *drawn[i])
    if blanked:
        raise BlankedError("The pipeline's safety checker blanked the image, so it has no score.")


def by_gauge(name: str, wider: bool, arm: Arm, stored: list[Stored]) -> tuple[Rows, Record]:
    samples = [Sample(x.prompt, x.record["seed"], "") for x in stored]
    arguments = arm.plan.gauges[name], samples, [x.noise() for x in stored]
    return arm.plan.crew.call(gauge_samples, order_of(arm, wider), *arguments)


def gauge(plan: Plan, arms: list[Arm], work: Work, wider: bool = False) -> list[Attempts]:
    attempts, same_model = [], [arm for arm in plan.arms if arm.model == arms[0].model]
    for name in plan.gauges:
        work.note(
            audit_scores(same_model, name, compute := partial(by_gauge, name, wider), SAMPLES)
        )
        attempts.append(score_arms(arms, name, compute, work))
    return attempts


def lacking(arm: Arm, batch: list[Sample]) -> int:
    return len(batch) - len(arm.stored(batch))


def tasks_on_a_gpu(arm: Arm) -> list[Task]:
    """The samples that are timed come one at a time, and then the others together. The batches do
    not depend on what is stored, since workers know a batch by its first sample."""
    singles = [[sample] for sample in arm.samples() if arm.is_drawn_alone(sample)]
    others = [sample for sample in arm.samples() if not arm.is_drawn_alone(sample)]
    together = (others[n : n + MOST_AT_ONCE] for n in range(0, len(others), MOST_AT_ONCE))
    return [(arm, batch) for batch in (*singles, *together) if lacking(arm, batch)]


def draw_on_model(plan: Plan, arms: list[Arm], work: Work) -> list[Loss]:
    """The model is loaded only if there is work for it."""
    first, attempts = arms[0], Attempts(plan, None, work.progress)
    try:
        doubted = [a for a in arms if any(a.shelf.samples.doubts(s.name for s in a.samples()))]
        for arm in doubted and work.progress(doubted, len(doubted), f"Auditing {first.model}"):
            work.note(audit_samples(arm))
        in_turn = sorted(arms, key=lambda arm: bool(arm.recipe))  # each plug-in costs a reload
        count, tasks = tasks_for(in_turn, lacking)
        if tasks and plan.experiment.fits_memory and plan.crew.device.type == "cuda":
            tasks = [task for arm in in_turn for task in tasks_on_a_gpu(arm)]
        work.images += count
        attempts.run(partial(draw_batch, False), tasks, f"Drawing with {first.model}")
        gauged = gauge(plan, arms, work)
        can_widen = DTYPES[first.setup.dtype] in WIDER and not first.listing.lent
        if any(each.curable for each in (attempts, *gauged)) and can_widen:
            attempts.retry(partial(draw_batch, True))
            with suppress(ModelUnavailableError):
                gauged = gauge(plan, arms, work, wider=True)
        return [loss for each in (attempts, *gauged) for loss in each.losses()]
    finally:
        plan.crew.clear()


def stop_if_hopeless(arms: list[Arm], losses: list[Loss]) -> None:
    """Without the reference or the focus on a model, no other row is worth its hours."""
    for row in dict.fromkeys(arm.row for arm in arms if arm.comes_first and not arm.runs_plugin):
        lost = [loss for loss in losses if (loss.method, loss.metric) == (row, None)]
        if lost and (len(lost) == sum(a.size for a in arms if a.row == row) or not lost[-1].tried):
            cause = (
                f"The first failure was {lost[0]}"
                if lost[0].tried
                else "Those that failed did work in a wider precision, so choose one with --dtype."
            )
            raise NothingWorkedError(
                f"The run stopped, because sample after sample of {row} on {lost[0].model} "
                f"failed. What was finished is kept. {cause}"
            )


def draw(plan: Plan, arms: list[Arm], work: Work) -> None:
    for _, group in groupby(arms, key=lambda arm: arm.model):
        work.losses += (lost := draw_on_model(plan, of_model := list(group), work))
        stop_if_hopeless(of_model, lost)
