"""The one loop: gradient ascent on any objective, with any update and any schedule."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from oracle_repro.errors import NonFiniteGradientError
from oracle_repro.methods.oracle.schedules import Fixed, Schedule
from oracle_repro.methods.sphere import Update
from oracle_repro.models.operations import unwatched

Objective = Callable[[Tensor], Tensor]  # a batch of latents to one value each
RowObjective = Callable[[list[int], Tensor], Tensor]  # the same, for the named samples of a batch


class Ascent(NamedTuple):
    z: Tensor
    trace: Tensor  # the objective at the start of each iteration, as (iterations, batch)
    final: Tensor | None  # the objective of `z`, if the schedule had to measure it
    iterations: list[int]  # that each sample took part in


def value_and_gradient(objective: Objective, z: Tensor) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        z = z.detach().requires_grad_()
        value = objective(z)
        # Samples do not interact, so the gradient of the sum is each one's own gradient.
        (gradient,) = torch.autograd.grad(value.sum(), z)
    return value.detach(), gradient


def climb(objective: RowObjective, schedule: Schedule, steps: int) -> Ascent:
    """At most `steps` iterations, each with one gradient for every sample that has not stopped."""
    trace = schedule.trial.new_empty(steps, len(schedule.trial))
    iterations = [0] * len(schedule.trial)
    for step in range(steps):
        if not (rows := schedule.rows):
            break
        value, gradient = value_and_gradient(partial(objective, rows), schedule.trial[rows])
        with unwatched():
            check_finite(step, objective=value, gradient=gradient)
            trace[step] = schedule.advance(value, gradient)
            check_finite(step, **{"updated latent": schedule.trial})
        for row in rows:
            iterations[row] += 1

    def evaluate() -> Tensor:
        with torch.no_grad():
            value = objective(schedule.rows, schedule.trial[schedule.rows])
        check_finite(steps, objective=value)
        return value

    z, final = schedule.finish(evaluate)
    return Ascent(z, trace[: max(iterations, default=0)], final, iterations)


def check_finite(step: int, **named: Tensor) -> None:
    for name, x in named.items():
        if not x.isfinite().all():
            raise NonFiniteGradientError(f"The {name} is not finite at iteration {step + 1}")


def ascend(
    objective: Objective, z: Tensor, update: Update, eta: float, steps: int
) -> tuple[Tensor, Tensor]:
    """`climb` on the paper's schedule, for latents of any shape: the last, and the trace."""
    schedule = Fixed(z.flatten(1), update, eta)
    ascent = climb(lambda _, rows: objective(rows.reshape(z.shape)), schedule, steps)
    return ascent.z.reshape(z.shape), ascent.trace
