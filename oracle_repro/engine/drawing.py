"""Makes the samples that a store lacks, with one model in memory at a time."""

from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any

import torch

from oracle_repro.devices import DTYPES, check_room, free_bytes, weight_bytes
from oracle_repro.engine.audit import SAMPLES, audit_samples, audit_scores
from oracle_repro.engine.failures import Attempts, Loss
from oracle_repro.engine.plan import Arm, Plan, Sample
from oracle_repro.engine.provenance import provenance
from oracle_repro.engine.scoring import score_arms
from oracle_repro.engine.store.files import Record
from oracle_repro.engine.work import Work
from oracle_repro.engine.workshop import Workshop, root_mean_square
from oracle_repro.errors import BlankedError, ModelUnavailableError, NothingWorkedError
from oracle_repro.images import is_blanked
from oracle_repro.methods.sphere import turns
from oracle_repro.models.files import pick_variant
from oracle_repro.models.loading import load_pipeline
from oracle_repro.precision import WIDER


def workshop_for(arm: Arm) -> Workshop:
    return Workshop(
        partial(load_pipeline, arm.listing, device=arm.plan.device, dtype=arm.setup.dtype)
    )


def load_wider(arm: Arm, needed: int) -> Any:
    """The same files in the next wider precision, in which their weights take `needed` bytes."""
    check_room(torch.device("cpu"), needed)  # they pass through it, and too much would be a kill
    dtype, device = DTYPES[arm.setup.dtype], arm.plan.device
    return load_pipeline(
        arm.listing,
        device=device,
        dtype=WIDER[dtype],
        variant=pick_variant(arm.listing, dtype),
        offload=1.3 * needed > free_bytes(device),  # with room for the activations
    )


def draw_batch(shop: Workshop, arm: Arm, batch: list[Sample]) -> None:
    """The whole batch is computed, and only what is absent is written."""
    absent = [i for i, sample in enumerate(batch) if not arm.shelf.look_again(sample.name)]
    if not absent:
        return
    job, noise = shop.noise(arm, batch)
    finished, cost, count, moved = shop.finish(job, noise), noise.cost, len(batch), noise.moved
    shared = {
        "seconds": cost.seconds / count,
        "total_seconds": finished.seconds,
        "runs": finished.runs,
        "recomputed": cost.recomputed,
        "optimised": noise.optimised,
        "peak_bytes": cost.peak_bytes,
        "evaluations": {name: n / count for name, n in cost.evaluations.items()},
        "provenance": provenance(shop.pipe) | {"batch_size": str(arm.plan.experiment.batch_size)},
    }
    angles = turns(noise.initial, noise.latents)
    blanked = [i for i in absent if is_blanked(finished.images[i])]
    for i in (i for i in absent if i not in blanked):
        (prompt, seed, name), z = batch[i], noise.latents[i].cpu()
        own: Record = {"prompt": prompt.text, "spec": prompt.spec, "seed": seed, "moved": moved[i]}
        own |= {"norm": root_mean_square(z), "trace": noise.traces[i], "details": noise.details[i]}
        own["angle"] = angles[i]
        arm.shelf.add(name, finished.images[i], z, own | shared)
    if blanked:
        raise BlankedError("The pipeline's safety checker blanked the image, so it has no score.")


def gauge(plan: Plan, arms: list[Arm], shop: Workshop, work: Work) -> list[Loss]:
    losses, same_model = [], [arm for arm in plan.arms if arm.model == arms[0].model]
    for name, each in plan.gauges.items():
        work.note(audit_scores(same_model, name, compute := partial(shop.gauge, each), SAMPLES))
        losses += score_arms(arms, name, compute, work).losses()
    return losses


def draw_on_model(plan: Plan, arms: list[Arm], work: Work) -> list[Loss]:
    """The model is loaded only if there is work for it."""
    first, attempts = arms[0], Attempts(plan.store, None)
    shop = workshop_for(first)
    try:
        doubted = [a for a in arms if any(a.shelf.samples.doubts(s.name for s in a.samples()))]
        for arm in doubted and work.progress(doubted, len(doubted), f"Auditing {first.model}"):
            work.note(audit_samples(arm, shop))
        task = f"Drawing with {first.model}"
        in_turn = sorted(arms, key=lambda arm: bool(arm.recipe))  # each plug-in costs a reload
        count, tasks = work.tasks(in_turn, lambda arm, x: len(x) - len(arm.stored(x)), task)
        work.images += count
        attempts.run(partial(draw_batch, shop), tasks)
        ungauged = gauge(plan, arms, shop, work)
        can_widen = DTYPES[first.setup.dtype] in WIDER and not first.listing.lent
        if (attempts.curable or ungauged) and can_widen:
            needed = 2 * weight_bytes(*shop.pipe.components.values())
            shop.close()
            shop = Workshop(partial(load_wider, first, needed))
            attempts.retry(partial(draw_batch, shop), work.progress)
            with suppress(ModelUnavailableError):
                ungauged = gauge(plan, arms, shop, work)
        return attempts.losses() + ungauged
    finally:
        shop.close()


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
