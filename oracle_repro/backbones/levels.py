"""Deterministic sampling and its inversion, the same for diffusion and for rectified flow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor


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


def move(x: Tensor, output: Tensor, kind: str, start: Level, end: Level) -> Tensor:
    """A DDIM step, or for a flow an Euler step, in either direction."""
    p, q = OUTPUTS[kind](start)
    determinant = start.signal * q - start.noise * p
    clean = (q * x - start.noise * output) / determinant
    noise = (start.signal * output - p * x) / determinant
    return end.signal * clean + end.noise * noise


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
