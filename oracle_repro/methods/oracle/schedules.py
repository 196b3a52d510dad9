"""How far each iteration turns: by the paper's fixed η, or as its Appendix F proposes.

A schedule holds (batch, D) rows. The loop evaluates `trial[rows]`, and reports to `advance`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from oracle_repro.methods.sphere import Update, direction, geodesic_step, tangent, within_angle

# Chosen on the miniatures' tuning prompts.
TRUSTED = 0.75  # a step that gains this share of what its slope promised doubles η
CONVERGED = 0.002  # stop when a step promises less than this share of the gain so far


class Schedule(ABC):
    def __init__(self, z: Tensor) -> None:
        self.trial = z
        self.rows = list(range(len(z)))  # the samples that go on

    @abstractmethod
    def advance(self, value: Tensor, gradient: Tensor) -> Tensor:
        """Choose the next trial. Returns the objective that every sample had reached before it."""

    def finish(self, evaluate: Callable[[], Tensor]) -> tuple[Tensor, Tensor | None]:
        """The result, and its objective if that is known."""
        return self.trial, None


class Fixed(Schedule):
    """Algorithm 3: every step is taken, and is as long as the last."""

    def __init__(self, z: Tensor, update: Update, eta: float) -> None:
        super().__init__(z)
        self.update, self.eta = update, eta

    def advance(self, value: Tensor, gradient: Tensor) -> Tensor:
        self.trial = self.update(self.trial, gradient, self.eta)
        return value


class Adaptive(Schedule):
    """Each sample has its own η, takes only steps that raise its objective, stays within
    `max_angle` of its start, and stops when it has converged."""

    def __init__(self, z: Tensor, eta: float, max_angle: float) -> None:
        super().__init__(z)
        self.start, self.max_angle = z, max_angle
        self.eta = z.new_full((len(z), 1), min(eta, max_angle))
        self.best = z
        self.value = z.new_full((len(z),), -torch.inf)  # at `best`, as is the gradient
        self.gradient, self.heading = torch.zeros_like(z), torch.zeros_like(z)
        self.first_value: Tensor | None = None

    def promise(self, z: Tensor) -> Tensor:
        """What a move from the best latent to `z` would gain, to first order."""
        return (self.gradient * (z - self.best)).sum(dim=-1)

    def step(self, towards: Tensor) -> Tensor:
        return within_angle(geodesic_step(self.best, towards, self.eta), self.start, self.max_angle)

    def accept(self, value: Tensor) -> Tensor:
        """Keep each trial that beats its sample's best. Returns which samples those are."""
        better = torch.zeros_like(self.value, dtype=torch.bool)
        better[self.rows] = value > self.value[self.rows]
        self.value[self.rows] = value.maximum(self.value[self.rows])
        self.best = self.trial.where(better[:, None], self.best)
        return better

    def advance(self, value: Tensor, gradient: Tensor) -> Tensor:
        before, promised = self.value.clone(), self.promise(self.trial)
        better = self.accept(value)
        if self.first_value is None:
            self.first_value = self.value.clone()
        else:
            trusted = self.value - before > TRUSTED * promised
            factor = torch.where(better, torch.where(trusted, 2.0, 1.0), 0.5)
            self.eta = (self.eta * factor[:, None]).clamp(max=self.max_angle)

        seen = torch.zeros_like(self.gradient)
        seen[self.rows] = tangent(self.trial[self.rows], gradient)
        self.gradient = seen.where(better[:, None], self.gradient)
        # The objective is rough at this scale, so gradients are averaged, a refused trial's too.
        self.heading = direction(self.heading + direction(seen))
        self.trial = self.step(self.heading)

        worthwhile = CONVERGED * (self.value - self.first_value)
        going = (self.promise(self.step(self.gradient)) > worthwhile).tolist()
        self.rows = [row for row in self.rows if going[row]]
        return self.value.clone()

    def finish(self, evaluate: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        if self.rows:  # the last trials need no gradient, only their value
            self.accept(evaluate())
        return self.best, self.value
