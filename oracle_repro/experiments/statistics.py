"""Means with 95% intervals that resample prompts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

RESAMPLES = 10_000
TAIL = 0.025
LEAST_FREEDOM = 9  # with fewer degrees of freedom, resampling misses more often than it claims

Scores = NDArray[np.float64]  # (prompts, seeds)


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None  # None: too few prompts, and no bounds to fall back on
    n: int


def estimate(strata: Sequence[Scores], bounds: tuple[float, float] | None = None) -> Estimate:
    """The unweighted mean of the strata's means, as in GenEval's overall score.

    A prompt's seeds are resampled together, and each stratum on its own. `bounds` is the range
    that a single score can take.
    """
    means = [stratum.mean(axis=1) for stratum in strata]
    value = float(np.mean([m.mean() for m in means]))
    n = sum(stratum.size for stratum in strata)
    fewest = min(len(m) for m in means)
    if fewest < 2 or sum(len(m) - 1 for m in means) < LEAST_FREEDOM:
        return Estimate(value, bounds and clopper_pearson(value, fewest * len(means), bounds), n)

    if bounds and all(np.ptp(m) == 0 for m in means):
        # Resampling would claim certainty. Allow instead for the largest share of different
        # samples that n draws can all miss (the Clopper–Pearson limit).
        unseen = 1 - TAIL ** (1 / n)
        low, high = (value + unseen * (bound - value) for bound in bounds)
        return Estimate(value, (low, high), n)

    rng = np.random.default_rng(0)
    resampled = np.mean([rng.choice(m, (RESAMPLES, len(m))).mean(axis=1) for m in means], axis=0)
    low, high = np.quantile(resampled, [tail := widened_tail(means), 1 - tail]).tolist()
    return Estimate(value, (low, high), n)


def clopper_pearson(value: float, n: int, bounds: tuple[float, float]) -> tuple[float, float]:
    """A cautious interval for a mean of n bounded scores: as if each lay at one of the bounds."""
    bottom, top = bounds
    hits = n * (value - bottom) / (top - bottom)
    low = stats.beta.ppf(TAIL, hits, n - hits + 1) if hits > 0 else 0
    high = stats.beta.ppf(1 - TAIL, hits + 1, n - hits) if hits < n else 1
    return float(bottom + (top - bottom) * low), float(bottom + (top - bottom) * high)


def widened_tail(means: Sequence[Scores]) -> float:
    """Plain percentiles are too narrow for few prompts. These match Student's t on normal data."""
    prompts = sum(len(m) for m in means)
    freedom = prompts - len(means)
    return float(stats.norm.cdf(np.sqrt(prompts / freedom) * stats.t.ppf(TAIL, freedom)))
