"""Runs one version of the method, and measures its parts and the whole."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from oracle_repro.backbones.attention import AttentionObjective, weigh_tokens
from oracle_repro.backbones.base import Backbone, Sampling
from oracle_repro.backbones.borrow import borrowed
from oracle_repro.baselines.cost import Meter
from oracle_repro.bench.plain import PlainObjective, one_at_a_time
from oracle_repro.method.loop import Objective, ascend, value_and_gradient
from oracle_repro.method.settings import Settings
from oracle_repro.method.sphere import geodesic_step
from oracle_repro.oracle import oracle_noise

ITERATIONS = 3  # the fewest that are timed
MOST_RUNS, PATIENCE = 10, 5.0  # a part is run again until it has taken this many seconds

T = TypeVar("T")


@dataclass(frozen=True)
class Case:
    backbone: Backbone
    prompt: str
    sampling: Sampling
    settings: Settings
    z: Tensor


@dataclass(frozen=True)
class Measured:
    figures: dict[str, Any]
    token_weights: Tensor
    value: Tensor  # at the initial noise, as is the gradient
    gradient: Tensor
    latents: Tensor


class Ours:
    def __init__(self, case: Case, compile: bool = False) -> None:
        self.case, self.compile = case, compile
        self.call = (case.backbone, [case.prompt], case.sampling, case.settings)

    def weigh(self) -> Tensor:
        return weigh_tokens(self.case.backbone, [self.case.prompt], self.case.settings)

    def objective(self, token_weights: Tensor) -> Objective:
        return AttentionObjective(*self.call, self.compile)

    def whole(self) -> Tensor:
        case, settings = self.case, self.case.settings
        return oracle_noise(
            case.backbone.pipe,
            case.prompt,
            latents=case.z,
            steps=settings.steps,
            reading=settings.reading,
            compile=self.compile,
            **asdict(case.sampling),
        ).latents


class Plain(Ours):
    def weigh(self) -> Tensor:
        case = self.case
        return weigh_tokens(case.backbone, [case.prompt], case.settings, one_at_a_time)

    def objective(self, token_weights: Tensor) -> PlainObjective:
        return PlainObjective(*self.call, token_weights)

    def whole(self) -> Tensor:
        case, settings = self.case, self.case.settings
        with borrowed(case.backbone):
            objective = self.objective(self.weigh())
            z, _ = ascend(objective, case.z, geodesic_step, settings.eta, settings.steps)
        return z.to(case.backbone.dtype)


def timed(meter: Meter, work: Callable[[], T], least: int = 1) -> tuple[T, float]:
    """The result, and the seconds of the fastest run: warming up and other programs only add."""
    seconds: list[float] = []
    while len(seconds) < least or (len(seconds) < MOST_RUNS and sum(seconds) < PATIENCE):
        started = meter.clock()
        result = work()
        seconds.append(meter.clock() - started)
    return result, min(seconds)


def measure(version: Ours) -> Measured:
    case = version.case
    meter = Meter(case.backbone)
    with borrowed(case.backbone):
        weights, weighting = timed(meter, version.weigh)
        objective = version.objective(weights)
        # A compiled pass is compiled in its first run, and recorded as a CUDA graph in its second.
        least = ITERATIONS + (5 if version.compile else 0)
        found, iteration = timed(meter, lambda: value_and_gradient(objective, case.z), least)
        value, gradient = (x.cpu() for x in found)
    with meter.timing():
        latents, whole = timed(meter, version.whole)
    figures = {
        "weighting_seconds": weighting,
        "iteration_seconds": iteration,
        "call_seconds": whole,
    }
    if version.compile:
        torch.compiler.reset()  # a CUDA graph keeps its memory until then
    if not (version.compile and meter.device.type == "cuda"):  # its replays are not metered
        figures["peak_bytes"] = meter.peak_bytes
    return Measured(figures, weights.cpu(), value, gradient, latents.cpu())


def time_sampling_step(case: Case, token_weights: Tensor) -> float:
    with borrowed(case.backbone):
        objective = Plain(case).objective(token_weights)
        return timed(Meter(case.backbone), lambda: objective.denoise(case.z))[1]
