"""Runs the two versions of the method, and times their parts and the whole."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

from oracle_repro.bench.plain import PlainObjective, one_at_a_time
from oracle_repro.methods.job import Job
from oracle_repro.methods.oracle.attention import AttentionObjective
from oracle_repro.methods.oracle.call import oracle_noise
from oracle_repro.methods.oracle.loop import Objective, ascend, value_and_gradient
from oracle_repro.methods.oracle.method import Oracle
from oracle_repro.methods.oracle.weighting import weigh_tokens
from oracle_repro.methods.sphere import geodesic_step
from oracle_repro.models.borrow import borrowed
from oracle_repro.models.cost import Meter
from oracle_repro.progress import Say

ITERATIONS = 3  # the fewest that are timed
MOST_RUNS, PATIENCE = 10, 5.0  # a part is run again until it has taken this many seconds


@dataclass(frozen=True)
class Measured:
    figures: dict[str, Any]
    token_weights: Tensor
    value: Tensor  # at the initial noise, as is the gradient
    gradient: Tensor
    latents: Tensor


@dataclass(frozen=True)
class Ours:
    job: Job
    settings: Oracle
    compile: bool = False

    def weigh(self) -> Tensor:
        return weigh_tokens(self.job, self.settings)

    def whole(self) -> Tensor:
        job, keywords = self.job, dict(self.settings) | dict(self.job.sampling)
        keywords |= {"latents": job.model.pack(job.initial), "compile": self.compile}
        return job.as_noise(oracle_noise(job.model.pipe, job.texts, **keywords).latents)


class Plain(Ours):
    def weigh(self) -> Tensor:
        return weigh_tokens(self.job, self.settings, one_at_a_time)

    def whole(self) -> Tensor:
        job, eta, steps = self.job, self.settings.eta or 0, self.settings.steps or 0
        with borrowed(job.model):
            objective = PlainObjective(job, self.settings, self.weigh())
            return ascend(objective, job.initial, geodesic_step, eta, steps)[0].to(job.model.dtype)


def timed(meter: Meter, *works: Callable[[], Any], least: int = 1) -> list[tuple[Any, float]]:
    """Each one's result, and the seconds of its fastest run, since disturbances only add.

    They take turns, so that all meet the same machine and the same state of its allocator.
    """
    best, spent = [(None, math.inf)] * len(works), 0.0
    for run in range(max(least, MOST_RUNS)):
        if run >= least and spent > PATIENCE:
            break
        for i, work in enumerate(works):
            started, result = meter.clock(), work()
            seconds = meter.clock() - started
            best[i], spent = (result, min(seconds, best[i][1])), spent + seconds
    return best


def time_call(version: Ours) -> tuple[dict[str, Any], Tensor, Tensor]:
    """The figures of the weighting and of the whole call, the token weights, and the result."""
    model = version.job.model
    meter, on_gpu = Meter(model), model.device.type != "cpu"
    least = 3 if on_gpu or version.compile else 1  # their first runs load or make kernels
    with borrowed(model):
        [(weights, weighting)] = timed(meter, version.weigh, least=least)
    with meter.timing():
        [(latents, whole)] = timed(meter, version.whole, least=least)
    figures = {"weighting_seconds": weighting, "call_seconds": whole}
    if not (version.compile and on_gpu):  # the replays of a CUDA graph are not metered
        figures["peak_bytes"] = meter.peak_bytes
    return figures, weights, latents


def measure(versions: dict[str, Ours], say: Say) -> tuple[dict[str, Measured], float]:
    """Each version, and the seconds of a step of sampling."""
    job = (ours := versions["ours"]).job

    def iterate(objective: Objective) -> list[Tensor]:
        return [x.cpu() for x in value_and_gradient(objective, job.initial)]

    calls = {}
    for name, version in versions.items():
        say(f"Timing the whole call, {name}")
        calls[name] = time_call(version)
    say("Timing single iterations")
    meter = Meter(job.model)
    _, weights, _ = calls.get("plain", calls["ours"])
    with borrowed(job.model):
        network = PlainObjective(job, ours.settings, weights)
        objectives: dict[str, Objective] = {
            "ours": AttentionObjective(job, ours.settings, ours.compile),
            "plain": network,
        }
        works = (partial(iterate, objectives[name]) for name in versions)
        iterations = timed(meter, *works, least=ITERATIONS)
        [(_, step)] = timed(meter, partial(network.denoise, job.initial))
    measured = {}
    for name, ((value, gradient), seconds) in zip(versions, iterations, strict=True):
        figures, weights, latents = calls[name]
        figures |= {"iteration_seconds": seconds, "sampling_steps": figures["call_seconds"] / step}
        measured[name] = Measured(figures, weights.cpu(), value, gradient, latents.cpu())
    return measured, step
