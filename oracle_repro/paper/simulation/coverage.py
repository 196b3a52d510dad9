"""How often a 95% interval holds the true value, for scores that make that hard."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator

from oracle_repro.engine.statistics import Interval, Stratum, estimate

PROMPTS = (6, 12, 40, 89, 200)
COPIES = 10


@dataclass(frozen=True)
class Case:
    draw: Callable[[Generator, int], list[Stratum]]  # for so many distinct prompts
    truth: float
    bounds: Interval | None = None

    def coverage(self, rng: Generator, prompts: int, runs: int) -> float:
        found = (estimate(self.draw(rng, prompts), self.bounds).interval for _ in range(runs))
        return sum(bool(ends and ends[0] <= self.truth <= ends[1]) for ends in found) / runs


def normal(rng: Generator, prompts: int) -> list[Stratum]:
    return [Stratum.of(rng.normal(size=(prompts, 1)))]


def copied(rng: Generator, prompts: int) -> list[Stratum]:
    """Half of the variance belongs to the prompt, and so is shared by its copies."""
    copies = np.tile(np.arange(prompts), COPIES)
    scores = rng.normal(size=prompts)[copies] + rng.normal(size=len(copies))
    return [Stratum.of(scores[:, None], copies)]


def log_normal(rng: Generator, prompts: int) -> list[Stratum]:
    return [Stratum.of(rng.lognormal(size=(prompts, 1)))]


def rare_jumps(rng: Generator, prompts: int) -> list[Stratum]:
    """One prompt in twenty gains six standard deviations."""
    return [Stratum.of(rng.normal(size=(prompts, 1)) + 6 * (rng.random((prompts, 1)) < 0.05))]


def accuracy(categories: int, rng: Generator, prompts: int) -> list[Stratum]:
    """Four seeds, and 90% right. Most prompts never fail, and some mostly do."""
    chances = rng.beta(0.9, 0.1, (categories, math.ceil(prompts / categories), 1))
    return [Stratum.of(1.0 * (rng.random((len(each), 4)) < each)) for each in chances]


def rare_harm(seeds: int, rng: Generator, prompts: int) -> list[Stratum]:
    """A method takes one prompt in ten from 95% right to 20%."""
    after, size = np.where(rng.random((prompts, 1)) < 0.1, 0.2, 0.95), (prompts, seeds)
    return [Stratum.of(1.0 * (rng.random(size) < after) - (rng.random(size) < 0.95))]


def small_category(rng: Generator, prompts: int) -> list[Stratum]:
    """A gain in accuracy, in six categories. One has three prompts, which vary more."""
    sizes = [(3, 0.4), *[(math.ceil((prompts - 3) / 5), 0.2)] * 5]
    return [Stratum.of(1.0 * (rng.random((n, 4)) < p) - (rng.random((n, 4)) < p)) for n, p in sizes]


CASES = {
    "Normal scores": Case(normal, 0),
    f"{COPIES} copies of each prompt": Case(copied, 0),
    "Log-normal scores": Case(log_normal, math.exp(0.5)),
    "Rare large gains": Case(rare_jumps, 0.3),
    "An accuracy of 90%": Case(partial(accuracy, 1), 0.9, (0, 1)),
    "The same in six categories": Case(partial(accuracy, 6), 0.9, (0, 1)),
    "A gain, with one small category": Case(small_category, 0, (-1, 1)),
    "A rare loss of accuracy": Case(partial(rare_harm, 1), -0.075, (-1, 1)),
    "That rare loss, with ten seeds": Case(partial(rare_harm, 10), -0.075, (-1, 1)),
}
