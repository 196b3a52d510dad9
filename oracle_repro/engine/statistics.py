"""Estimates with 95% intervals, in which the prompt is the unit of chance."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray
from scipy import stats

RESAMPLES = 10_000
TAIL = 0.025
JACKKNIFE_GROUPS = 20
LEAST_FREEDOM = 9  # with fewer degrees of freedom, resampling misses more often than it claims

Scores = NDArray[np.float64]  # (prompts, seeds)


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: tuple[float, float] | None  # None: too few prompts to say
    n: int


def estimate(strata: Sequence[Scores], bounds: tuple[float, float] | None = None) -> Estimate:
    """The unweighted mean of the strata's means, as in GenEval's overall score.

    A prompt's seeds are resampled together, and each stratum on its own. `bounds` is the range
    that a single score can take. A NaN is a sample that was lost, and is left out.
    """
    kept = (stratum[~np.isnan(stratum).all(axis=1)] for stratum in strata)
    means = [np.nanmean(stratum, axis=1) for stratum in kept if len(stratum)]
    value = float(np.mean([m.mean() for m in means]))
    n = sum(int((~np.isnan(stratum)).sum()) for stratum in strata)
    fewest = min(len(m) for m in means)
    if fewest < 2 or sum(len(m) - 1 for m in means) < LEAST_FREEDOM:
        if bounds:
            return Estimate(value, clopper_pearson(value, fewest * len(means), bounds), n)
        pooled = np.concatenate(means)
        return around(value, stats.sem(pooled) if len(pooled) > 1 else 0, len(pooled) - 1, n)

    if bounds and all(np.ptp(m) == 0 for m in means):
        # Resampling would claim certainty. Allow instead for the largest share of different
        # prompts that so many draws can all miss (the Clopper–Pearson limit).
        unseen = 1 - TAIL ** (1 / sum(map(len, means)))
        low, high = (value + unseen * (bound - value) for bound in bounds)
        return Estimate(value, (low, high), n)

    rng = np.random.default_rng(0)
    resampled = np.mean([resample(m, rng) for m in means], axis=0)
    low, high = np.quantile(resampled, [tail := widened_tail(means), 1 - tail]).tolist()
    return Estimate(value, (low, high), n)


def weighted(means: Scores, sizes: Scores) -> Scores:
    """For prompts with unequal numbers of images: a value for each prompt, such that the values'
    mean is that of all the images, and their spread gives its error (a ratio, linearised)."""
    if np.ptp(sizes) == 0:
        return means
    centre = np.average(means, weights=sizes)
    return np.asarray(centre + sizes / sizes.mean() * (means - centre))


def resample(values: Scores, rng: np.random.Generator) -> Scores:
    """In parts, so that memory does not grow with the number of prompts."""
    parts = np.array_split(
        np.arange(RESAMPLES), min(RESAMPLES, 1 + RESAMPLES * len(values) // 10**5)
    )
    return np.concatenate([rng.choice(values, (len(p), len(values))).mean(axis=1) for p in parts])


def around(value: float, error: float, freedom: int, n: int) -> Estimate:
    """Student's interval."""
    reach = float(-stats.t.ppf(TAIL, freedom) * error)
    return Estimate(value, (value - reach, value + reach) if freedom else None, n)


def leave_out(statistic: Callable[[Scores], float], features: Sequence[Scores]) -> Scores:
    """A statistic of the whole set, and then of the set less each group of prompts in turn.

    `features` has (images, width) for each prompt. Resampling would not do for Vendi or FID: it
    repeats images, which makes every resample look less diverse than the set.
    """
    # The groups are of one size, since a set's size alone moves these metrics.
    size = group_size(len(features))
    starts = range(0, len(features) - size + 1, size) if len(features) > 2 else ()
    parts = ([*features[:start], *features[start + size :]] for start in starts)
    return np.array([statistic(np.concatenate(part)) for part in chain([features], parts)])


def group_size(prompts: int) -> int:
    return max(1, prompts // JACKKNIFE_GROUPS)


def jackknife(values: Scores, prompts: int, n: int) -> Estimate:
    """From what `leave_out` gave, or the difference of two such. It holds for sets of this size."""
    if len(values) < 3:
        return Estimate(float(values[0]), None, n)
    size = group_size(prompts)
    error = values[1:].std(ddof=1) * (prompts - size) / math.sqrt(size * prompts)
    return around(float(values[0]), error, len(values) - 2, n)


def time_ratio(slower: Scores, faster: Scores) -> Estimate:
    """The geometric mean over samples."""
    logs = estimate([np.log(slower / faster)])
    interval = logs.interval and (math.exp(logs.interval[0]), math.exp(logs.interval[1]))
    return Estimate(math.exp(logs.value), interval, logs.n)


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
