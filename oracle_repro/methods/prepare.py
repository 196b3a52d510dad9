"""Runs any method under the one meter: `prepare` as far as the noise, `finish` to the image."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from PIL.Image import Image
from pydantic_core import to_jsonable_python
from torch import Tensor, nn

from oracle_repro.errors import (
    MEMORY_ADVICE,
    InputError,
    NonFiniteGradientError,
    PluginError,
    explain_out_of_memory,
)
from oracle_repro.images import as_rgb
from oracle_repro.methods.base import Method, with_relatives
from oracle_repro.methods.calls import make_job, part_keywords
from oracle_repro.methods.job import Job, Outcome
from oracle_repro.methods.registry import find_method, load_method
from oracle_repro.metrics.base import CONSULTED
from oracle_repro.models.borrow import borrowed, frozen
from oracle_repro.models.cost import Cost, Stopwatch
from oracle_repro.models.inputs import explain_keywords
from oracle_repro.models.noise import Noise
from oracle_repro.models.operations import Operations
from oracle_repro.models.threads import in_turn
from oracle_repro.plugins.blame import blaming
from oracle_repro.plugins.ownership import is_built_in
from oracle_repro.prompts.prompt import Prompt

TASK = "preparing the noise"


@dataclass(frozen=True)
class PreparedNoise(Noise):
    method: Method
    traces: list[list[float]]  # each sample's own objective, from its initial noise to its result
    details: list[dict[str, Any]]  # what else the method has to say of each sample
    cost: Cost
    images: list[Image] | None  # where the method has drawn them
    optimised: tuple[str, ...]  # the metrics that the method declares, or was seen to call
    blanked: list[str]  # the prompt of each image that it drew and the safety checker blanked

    def runs(self, run: float) -> float:
        """For one sample, with its image. `run` is the operations of a plain image."""
        return (self.images is None) + self.cost.operations / len(self.latents) / run


@dataclass(frozen=True)
class Finished:
    """The images, and what one cost from its prompt on."""

    images: list[Image]
    seconds: float
    runs: float
    run: float  # the operations of one plain image, which are the unit of `runs`
    peak_bytes: int  # while drawing


def checked(result: Any, job: Job, method: Method) -> Outcome:
    """With its traces and details as plain values, which a store can hold."""
    outcome = result if isinstance(result, Outcome) else Outcome(result)
    name, latents, shape = method.id, outcome.latents, tuple(job.initial.shape)
    if not isinstance(latents, Tensor) or latents.shape != shape:
        found = tuple(latents.shape) if isinstance(latents, Tensor) else type(latents).__name__
        raise PluginError(
            f"{name} must return a tensor of job.initial's shape, {shape}, not {found}."
        )
    if not latents.is_floating_point():
        raise PluginError(f"{name} must return floating-point numbers, not {latents.dtype}.")
    try:
        traces, details = to_jsonable_python(
            [outcome.traces, outcome.details], fallback=lambda value: value.tolist()
        )
        if job.model.blanked:  # until one image passes the safety checker, there is no score
            traces = [[value for value in trace if value != -math.inf] for trace in traces]
        values = [float(value) for trace in traces for value in trace]
        details = [dict(each) for each in details]
    except (AttributeError, TypeError, ValueError):
        raise PluginError(
            f"{name} must give each sample's trace as a list of numbers, and its details as a "
            "dictionary of numbers, texts and lists."
        ) from None
    images, size = outcome.images, (job.sampling.width, job.sampling.height)
    if any(x is not None and len(x) not in (0, shape[0]) for x in (traces, details, images)):
        raise PluginError(f"{name} must give traces, details and images for all samples or none.")
    is_own = not is_built_in(type(method))
    if is_own and not all(isinstance(x, Image) and x.size == size for x in images or ()):
        raise PluginError("The images of {} must be PIL images of {}×{}.".format(name, *size))
    if not (latents.to(job.model.dtype).isfinite().all() and all(map(math.isfinite, values))):
        if is_own:
            raise NonFiniteGradientError(f"{name} returned NaN or infinity.")
        raise NonFiniteGradientError(
            f"{name} met NaN or infinity in {job.model.dtype}; check the model's weights, lower "
            "the learning rate, or use bfloat16 or float32."
        )
    return Outcome(latents, traces, details, images and list(map(as_rgb, images)))


@contextmanager
def running_users_code(job: Job) -> Iterator[None]:
    """Gradients are on, as PyTorch has them by default, but no network's weights ask for any."""
    with ExitStack() as stack:
        for part in vars(job.model.pipe).values():
            if isinstance(part, nn.Module):
                stack.enter_context(frozen(part))
        stack.enter_context(job.meter.watching_scripts())
        with torch.enable_grad(), blaming():
            yield


@in_turn
def prepare(job: Job, method: Method) -> PreparedNoise:
    job.scorers.kept = method.kept  # the caller's, which outlasts a copy with the model's defaults
    model, method = job.model, method.on(job.model.traits)
    method.check_fit(job)
    method.prepare(job.prompts)
    with (
        explain_keywords(model, job.sampling),
        explain_out_of_memory(TASK, MEMORY_ADVICE),
        borrowed(model, job.sampling),
        ExitStack() as stack,
    ):
        initial = job.initial.clone()  # a method may work in place
        stack.callback(CONSULTED.reset, CONSULTED.set(consulted := set[str]()))
        if not is_built_in(type(method)):
            stack.enter_context(running_users_code(job))
        with job.held, job.meter.measuring(job.calls_user or bool(method.own_parts())):
            result = method.run(job)
        outcome = checked(result, job, method)
        return PreparedNoise(
            **job.result(outcome.latents, initial),
            method=method,
            traces=outcome.traces or [[] for _ in job.seeds],
            details=outcome.details or [{} for _ in job.seeds],
            cost=job.meter.cost(),
            images=outcome.images or None,
            optimised=with_relatives([*method.optimised(), *sorted(consulted)]),
            blanked=list(model.blanked),
        )


def plain_images(
    job: Job, noise: Tensor, watch: Stopwatch, run: float
) -> tuple[list[Image], float]:
    """Timed by `watch`, with one image's operations. Those are counted unless `run` gives them."""
    if not run:
        # The compiler would trace the counter, so a compiled pipeline is counted in a call apart.
        is_apart, plain = job.model.is_compiled, Operations()
        with (
            plain.watching(job.model.every_network, job.calls_user),
            torch.compiler.set_stance("force_eager") if is_apart else watch.timing(),
            plain,
        ):
            images = job.images(noise)
        run = plain.count / len(images)
        if not is_apart:
            return images, run
    with watch.timing():
        return job.images(noise), run


@in_turn
def finish(job: Job, noise: PreparedNoise, run: float = 0) -> Finished:
    """Every plain image of one sampling takes the same operations. So they are counted only if
    `run` does not yet give them, and an image that the method has not drawn costs exactly 1."""
    images, count, watch = noise.images, len(job.seeds), Stopwatch(job.model.device)
    if not (images and run):
        drawn, run = plain_images(job, job.as_noise(noise.latents), watch, run)
        images = images or drawn
    is_drawn_here = noise.images is None
    seconds = (noise.cost.seconds + is_drawn_here * watch.seconds) / count
    return Finished(images, seconds, noise.runs(run), run, watch.peak_bytes)


@in_turn
def prepare_noise(
    pipe: Any,
    prompt: str | Sequence[str | Prompt] | None = None,
    method: Any = "oracle",
    *,
    seed: int | Sequence[int] | None = None,
    latents: Tensor | None = None,
    sampling: dict[str, Any] | None = None,
    **keywords: Any,
) -> PreparedNoise:
    """Prepare initial noise by any method.

    Args:
        method: What `load_method` takes, or what it returned.
        sampling: Keywords for the pipeline whose names the method also has, such as `eta`.
        keywords: Any keywords of the pipeline's call, and the named method's own settings, such as
            `subjects=["cat"]`.
    """
    settings, sampling = part_keywords(pipe, find_method(method)[0], keywords, sampling)
    if not isinstance(method, Method):
        method = load_method(method, **settings)
    elif settings:
        raise InputError(f"Give {next(iter(settings))} to load_method, which made this method.")
    return prepare(make_job(pipe, prompt, seed, latents, **sampling), method)
