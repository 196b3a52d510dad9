"""Runs any method under the one meter: `prepare` as far as the noise, `finish` to the image."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from PIL.Image import Image
from torch import Tensor

from oracle_repro.errors import (
    MEMORY_ADVICE,
    InputError,
    NonFiniteGradientError,
    explain_out_of_memory,
)
from oracle_repro.methods.base import Method
from oracle_repro.methods.job import Job, Outcome, make_job
from oracle_repro.methods.registry import load_method
from oracle_repro.models.borrow import borrowed
from oracle_repro.models.cost import Cost, Stopwatch
from oracle_repro.models.inputs import Noise
from oracle_repro.models.operations import Operations
from oracle_repro.models.threads import in_turn
from oracle_repro.models.traits import Sampling
from oracle_repro.prompts.prompt import Prompt


@dataclass(frozen=True)
class PreparedNoise(Noise):
    method: Method
    traces: list[list[float]]  # each sample's own objective, from its initial noise to its result
    details: list[dict[str, Any]]  # what else the method has to say of each sample
    cost: Cost
    images: list[Image] | None  # where the method has drawn them


@dataclass(frozen=True)
class Finished:
    """The images, and what one cost from its prompt on."""

    images: list[Image]
    seconds: float
    runs: float
    run: float  # the operations of one plain image, which are the unit of `runs`


def check_outcome(outcome: Outcome, job: Job, name: str) -> None:
    latents, shape = outcome.latents, tuple(job.initial.shape)
    if not isinstance(latents, Tensor) or latents.shape != shape:
        found = tuple(latents.shape) if isinstance(latents, Tensor) else type(latents).__name__
        raise InputError(f"{name} must return a tensor of shape {shape}, not {found}.")
    if any(x and len(x) != shape[0] for x in (outcome.traces, outcome.details, outcome.images)):
        raise InputError(f"{name} must give traces, details and images for all samples or none.")
    values = (value for trace in outcome.traces for value in trace)
    if not (latents.to(job.model.dtype).isfinite().all() and all(map(math.isfinite, values))):
        raise NonFiniteGradientError(
            f"{name} met NaN or infinity in {job.model.dtype}; check the model's weights, lower "
            "the learning rate, or use bfloat16 or float32."
        )


@in_turn
def prepare(job: Job, method: Method) -> PreparedNoise:
    model, method = job.model, method.on(job.model.traits)
    method.check_fit(job)
    method.prepare(job.prompts)
    with explain_out_of_memory("preparing the noise", MEMORY_ADVICE), borrowed(model):
        initial = job.initial.to(model.dtype, copy=True)  # a method may work in place
        with job.meter.measuring():
            result = method.run(job)
        outcome = result if isinstance(result, Outcome) else Outcome(result)
        check_outcome(outcome, job, method.id)
        return PreparedNoise(
            latents=outcome.latents.detach().to(model.device, model.dtype, copy=True),
            initial=initial,
            sampling=dict(job.sampling),
            method=method,
            traces=outcome.traces or [[] for _ in job.seeds],
            details=outcome.details or [{} for _ in job.seeds],
            cost=job.meter.cost(),
            images=outcome.images or None,
        )


def finish(job: Job, noise: PreparedNoise, run: float = 0) -> Finished:
    """Every plain image of one sampling takes the same operations. So they are counted only if
    `run` does not yet give them, and an image that the method has not drawn costs exactly 1."""
    images, count, watch = noise.images, len(job.seeds), Stopwatch(job.model.device)
    if not (images and run):
        with watch.timing(), nullcontext() if run else (plain := Operations()):
            drawn = job.images(noise.latents)
        images, run = images or drawn, run or plain.count / count
    is_drawn_here = noise.images is None
    seconds = (noise.cost.seconds + is_drawn_here * watch.seconds) / count
    return Finished(images, seconds, is_drawn_here + noise.cost.operations / count / run, run)


@in_turn
def prepare_noise(
    pipe: Any,
    prompt: str | Sequence[str | Prompt],
    method: Any = "oracle",
    *,
    seed: int | Sequence[int] | None = None,
    latents: Tensor | None = None,
    **keywords: Any,
) -> PreparedNoise:
    """Prepare initial noise by any method.

    Args:
        method: What `load_method` takes, or what it returned.
        keywords: The sampling keywords of `oracle_noise`, and the named method's own settings,
            such as `subjects=["cat"]`.
    """
    sampling, settings = Sampling.part(keywords)
    if not isinstance(method, Method):
        method = load_method(method, **settings)
    elif settings:
        raise InputError(f"Give {next(iter(settings))} to load_method, which made this method.")
    return prepare(make_job(pipe, prompt, seed, latents, **sampling), method)
