"""What a worker is asked to do. Nothing here touches a store."""

from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from oracle_repro.devices import dtype_name, free_memory, with_threads
from oracle_repro.engine.crew.desk import Desk, Scorer
from oracle_repro.engine.order import Order, Sample
from oracle_repro.engine.provenance import environment, provenance
from oracle_repro.engine.store.files import Record
from oracle_repro.engine.workshop import Workshop, root_mean_square
from oracle_repro.errors import InputError, OutOfMemoryError
from oracle_repro.methods.base import Gauge
from oracle_repro.methods.job import Earlier
from oracle_repro.methods.sphere import turns
from oracle_repro.metrics.base import Rows
from oracle_repro.models.borrow import borrowed
from oracle_repro.prompts.prompt import Prompt


class Drawn(NamedTuple):
    image: Image
    noise: Tensor
    record: Record


def draw_together(
    shop: Workshop, order: Order, batch: list[Sample], earlier: Earlier | None
) -> list[Drawn]:
    job, noise = shop.noise(order, batch, lambda job: replace(job, earlier=earlier))
    finished, cost, count, moved = shop.finish(job, noise), noise.cost, len(batch), noise.moved
    shop.note_memory(order, max(cost.peak_bytes, finished.peak_bytes), count)
    size = count if order.fits_memory else order.batch_size
    shared = {
        "seconds": cost.seconds / count,
        "total_seconds": finished.seconds,
        "runs": finished.runs,
        "recomputed": cost.recomputed,
        "optimised": noise.optimised,
        "peak_bytes": cost.peak_bytes,
        "evaluations": {name: n / count for name, n in cost.evaluations.items()},
        "provenance": provenance(shop.pipe) | {"batch_size": str(size)},
    }
    angles, drawn = turns(noise.initial, noise.latents), []
    for i, (prompt, seed, _) in enumerate(batch):
        z = noise.latents[i].to("cpu", copy=True)  # a view would be pickled with its whole batch
        own: Record = {"prompt": prompt.text, "spec": prompt.spec, "seed": seed, "moved": moved[i]}
        own |= {"norm": root_mean_square(z), "trace": noise.traces[i], "details": noise.details[i]}
        drawn.append(Drawn(finished.images[i], z, own | {"angle": angles[i]} | shared))
    return drawn


def draw_samples(
    desk: Desk, order: Order, samples: list[Sample], earlier: Earlier | None
) -> list[Drawn]:
    shop, drawn = desk.shop(order), list[Drawn]()
    while len(drawn) < len(samples):
        size = shop.room.get(order.row, 1) if order.fits_memory else len(samples)
        batch = samples[rows := slice(len(drawn), len(drawn) + size)]
        part = earlier and Earlier(earlier.latents[rows], earlier.images[rows])
        try:
            # Helpers have one thread each, and the times in a store must be alike.
            with with_threads(1) if order.traits.miniature else nullcontext():
                drawn += draw_together(shop, order, batch, part)
            continue
        except OutOfMemoryError:
            if not order.fits_memory or len(batch) == 1:
                raise
        shop.room[order.row] = len(batch) // 2
        free_memory()
    return drawn


def gauge_samples(
    desk: Desk, order: Order, gauge: Gauge, samples: list[Sample], noises: list[Tensor]
) -> tuple[Rows, Record]:
    """In batches no larger than the experiment's, which are known to fit."""
    shop, values = desk.shop(order), []
    for start in range(0, len(samples), order.batch_size):
        job = shop.job(order, samples[rows := slice(start, start + order.batch_size)])
        latents = torch.stack([z.to(job.model.device, job.model.dtype) for z in noises[rows]])
        with borrowed(job.model):
            values += gauge.measure(job, job.as_noise(latents))
    if not np.isfinite(found := np.array(values, dtype=float).reshape(len(samples), 1)).all():
        raise InputError(f"{gauge.name} is not finite.")
    return found, {"scale": 1, "provenance": provenance(shop.pipe)}


def score_images(
    desk: Desk, scorer: Scorer, images: list[Image], prompts: list[Prompt]
) -> tuple[Rows, Record]:
    is_new, metric = desk.key != scorer, desk.metric(scorer)
    if is_new and desk.fetches:
        metric.prepare(prompts)
    rows = metric.measure(images, prompts)
    origin = environment(metric.device) | {"dtype": dtype_name(metric.dtype)}
    return rows, {"scale": metric.scale, "unit": metric.unit, "provenance": origin}
