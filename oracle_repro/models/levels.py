"""Deterministic sampling and its inversion, the same for diffusion and for rectified flow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from torch import Tensor

from oracle_repro.errors import UnsupportedPipelineError


@dataclass(frozen=True)
class Level:
    """A latent at this timestep is `signal` times the clean one, plus `noise` times unit noise."""

    timestep: float
    signal: float
    noise: float


CLEAN = Level(0, 1, 0)

Predict = Callable[[Tensor, float], Tensor]  # a latent and a timestep to the network's output

# Each kind of output is p times the clean latent plus q times the noise.
OUTPUTS: dict[str, Callable[[Level], tuple[float, float]]] = {
    "epsilon": lambda level: (0, 1),
    "v_prediction": lambda level: (-level.noise, level.signal),
    "flow": lambda level: (-1, 1),
}


def output_kind_of(scheduler: Any) -> str:
    if type(scheduler).__name__.startswith("FlowMatch"):
        return "flow"
    kind = str(scheduler.config.prediction_type)
    if kind not in OUTPUTS or not hasattr(scheduler, "alphas_cumprod"):
        raise UnsupportedPipelineError("This needs a scheduler with betas, that predicts ε or v.")
    return kind


def level_at(scheduler: Any, kind: str, timestep: float) -> Level:
    """The level that the denoiser was trained to expect at a timestep, which need not be whole."""
    if kind == "flow":
        sigma = timestep / scheduler.config.num_train_timesteps
        return Level(timestep, 1 - sigma, sigma)
    alphas = scheduler.alphas_cumprod.tolist()
    alpha = float(np.interp(timestep, range(len(alphas)), alphas))
    return Level(timestep, alpha**0.5, (1 - alpha) ** 0.5)


def levels_of(scheduler: Any, kind: str, steps: int) -> list[Level]:
    """Those of DDIM, or of a flow's Euler steps, from the noisiest to the clean one."""
    from diffusers import DDIMScheduler, FlowMatchEulerDiscreteScheduler

    config = scheduler.config
    if kind == "flow":
        grid = FlowMatchEulerDiscreteScheduler.from_config(config, use_dynamic_shifting=False)
        grid.set_timesteps(steps)
        pairs = zip(grid.timesteps.tolist(), grid.sigmas.tolist(), strict=False)
        return [*(Level(timestep, 1 - sigma, sigma) for timestep, sigma in pairs), CLEAN]
    # Named, because `from_config` passes over a value that was the other scheduler's default.
    spacing = config.get("timestep_spacing", "leading")
    (grid := DDIMScheduler.from_config(config, timestep_spacing=spacing)).set_timesteps(steps)
    timesteps = dict.fromkeys(grid.timesteps.tolist())
    return [*(level_at(grid, kind, t) for t in timesteps if t >= 0), CLEAN]


def move(x: Tensor, output: Tensor, kind: str, start: Level, end: Level) -> Tensor:
    """A DDIM step, or for a flow an Euler step, in either direction."""
    p, q = OUTPUTS[kind](start)
    determinant = start.signal * q - start.noise * p
    clean = (q * x - start.noise * output) / determinant
    noise = (start.signal * output - p * x) / determinant
    return end.signal * clean + end.noise * noise


def gap_factor(kind: str, level: Level) -> float:
    """From the gap between two outputs for one latent to their gap in ε. At its start a flow has no
    signal, so its own gap stands."""
    return level.signal if kind == "v_prediction" else 1


def descend(predict: Predict, kind: str, x: Tensor, levels: Sequence[Level]) -> Tensor:
    """From the first and noisiest level to the last."""
    for start, end in pairwise(levels):
        x = move(x, predict(x, start.timestep), kind, start, end)
    return x


def invert(predict: Predict, kind: str, x: Tensor, levels: Sequence[Level]) -> Tensor:
    """Back again. Each step takes the timestep of the step that it undoes."""
    for start, end in pairwise(levels[::-1]):
        x = move(x, predict(x, end.timestep), kind, start, end)
    return x
