"""Makes the latents and images that a store lacks, with one model in memory at a time."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import cache, partial
from itertools import groupby
from typing import Any

import torch

from oracle_repro.backbones import backbone_for
from oracle_repro.backbones.attention import AttentionObjective
from oracle_repro.backbones.base import Sampling
from oracle_repro.backbones.borrow import borrowed
from oracle_repro.backbones.inputs import plan_sampling
from oracle_repro.backbones.loading import load_pipeline
from oracle_repro.backbones.sampling import sample_images
from oracle_repro.baselines.prepare import PreparedNoise, check_fit, prepare_noise
from oracle_repro.devices import free_memory
from oracle_repro.errors import NonFiniteGradientError, OutOfMemoryError
from oracle_repro.experiments.definitions import NORM, OBJECTIVE_GAIN, SECONDS, Setup
from oracle_repro.experiments.plan import Line, Plan, Sample
from oracle_repro.experiments.provenance import provenance
from oracle_repro.experiments.readings import must_read
from oracle_repro.experiments.store import Store
from oracle_repro.experiments.survey import Gaps
from oracle_repro.experiments.workers import Progress, share
from oracle_repro.method.settings import Settings


def sampling_of(pipe: Any, setup: Setup) -> Sampling:
    steps, guidance = setup.num_inference_steps, setup.guidance_scale
    return plan_sampling(backbone_for(pipe), num_inference_steps=steps, guidance_scale=guidance)


def load_model(lines: list[Line], device: torch.device) -> Any:
    setup = lines[0].setup
    pipe = load_pipeline(
        lines[0].model, device=device, dtype=setup.dtype, checkpointing=setup.checkpointing
    )
    pipe.set_progress_bar_config(disable=True)
    for line in lines:
        check_fit(line.method, backbone_for(pipe), sampling_of(pipe, setup))
    return pipe


def objective_gains(pipe: Any, texts: list[str], noise: PreparedNoise) -> list[float]:
    """The change in Eq. 12 in per cent, for every method in the paper's reading."""
    if torch.equal(noise.latents, noise.initial):
        return [0.0] * len(texts)
    with borrowed(backbone := backbone_for(pipe)):
        objective = AttentionObjective(backbone, texts, Sampling(**noise.sampling), Settings(0, 0))
        before, after = (
            objective(z.to(torch.promote_types(z.dtype, torch.float32)))
            for z in (noise.initial, noise.latents)
        )
    return [
        100 * (b / a - 1) if a else 0.0
        for a, b in zip(before.tolist(), after.tolist(), strict=True)
    ]


def make_batch(store: Store, model: Callable[[], Any], line: Line, batch: list[Sample]) -> None:
    """The whole batch is computed, and only what is absent is written."""
    has_latent = [store.has("latents", sample.key) for sample in batch]
    has_image = [store.has("images", sample.key) for sample in batch]
    if all(has_latent + has_image):
        return
    pipe, images = model(), None
    texts, seeds = [s.prompt.text for s in batch], [s.seed for s in batch]
    sampling = asdict(sampling_of(pipe, line.setup))
    origin = provenance(pipe) | {"batch_size": str(line.batch_size)}
    if not all(has_latent):
        noise = prepare_noise(pipe, [s.prompt for s in batch], line.method, seed=seeds, **sampling)
        gains, cost = objective_gains(pipe, texts, noise), noise.cost
        for i in (i for i, present in enumerate(has_latent) if not present):
            about = {
                OBJECTIVE_GAIN: gains[i],
                NORM: noise.latents[i].cpu().double().square().mean().sqrt().item(),
                SECONDS: cost.seconds / len(batch),
                "peak_bytes": cost.peak_bytes,
                "evaluations": {name: n / len(batch) for name, n in cost.evaluations.items()},
                "trace": noise.traces[i],
                "details": noise.details[i],
            }
            store.write("latents", batch[i].fields, noise.latents[i], **about, provenance=origin)
        images = None if any(has_latent) else noise.images
    if not all(has_image):
        latents = torch.stack([must_read(store, "latents", sample.key).tensor for sample in batch])
        images = images or sample_images(pipe, texts, seeds, sampling, latents)
        for sample, image, present in zip(batch, images, has_image, strict=True):
            if not present:
                store.write("images", sample.fields, image, provenance=origin)


def generate_on_model(
    plan: Plan, store: Store, all_gaps: list[Gaps], progress: Progress
) -> list[str]:
    model = cache(partial(load_model, [gaps.line for gaps in all_gaps], plan.device))
    failures = []

    def attempt(line: Line, batch: list[Sample]) -> None:
        where = f"{line.row} on {line.model}, from {batch[0].prompt.text!r} at seed {batch[0].seed}"
        try:
            make_batch(store, model, line, batch)
        except NonFiniteGradientError as error:  # one bad sample must not hold up all the rest
            failures.append(f"{where}: {error}")
        except OutOfMemoryError as error:
            advice = "free the device, or lower --batch-size"
            raise OutOfMemoryError(f"Out of memory in {where}; {advice}.") from error

    def tasks() -> Iterator[tuple[str, Callable[[], None]]]:
        for gaps in all_gaps:
            # A copy of the method, so that its scorers go when its row is done.
            line = replace(gaps.line, method=replace(gaps.line.method))
            for number, batch in enumerate(line.batches()):
                if number in gaps.batches["images"]:
                    yield batch[0].key, partial(attempt, line, batch)

    total = sum(len(gaps.batches["images"]) for gaps in all_gaps)
    share(store, progress(tasks(), total, f"Drawing with {all_gaps[0].line.model}"))
    return failures


def generate(plan: Plan, store: Store, all_gaps: list[Gaps], progress: Progress) -> list[str]:
    """Returns what went wrong with each batch that could not be made."""
    failures = []
    unfinished = (gaps for gaps in all_gaps if "images" in gaps.batches)
    for _, of_model in groupby(unfinished, key=lambda gaps: gaps.line.model):
        failures += generate_on_model(plan, store, list(of_model), progress)
        free_memory()
    return failures
