"""Estimates with intervals, in which the distinct prompt is the unit of chance.

docs/tables.md states these rules, and `oracle-repro simulate` measures how often they cover.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

TAIL = 0.025  # the chance that the truth lies beyond one end of an interval
JACKKNIFE_GROUPS = 20
FEWEST_PROMPTS = 40  # with fewer, a skewed score's interval misses more often than it claims
FEWEST_IN_CATEGORY = 10  # with fewer, a category cannot show its own spread

Scores = NDArray[np.float64]  # (prompts, seeds), with NaN for a sample that was lost
Interval = tuple[float, float]


@dataclass(frozen=True)
class Estimate:
    value: float
    interval: Interval | None  # None: one prompt has no spread
    n: int  # images, or pairs of them
    prompts: int = 0  # distinct ones
    seed_share: float | None = None  # of its variance, which more seeds would take away
    too_few: bool = False  # prompts for the interval to be trusted


class Stratum(NamedTuple):
    """One category's distinct prompts."""

    means: Scores
    sizes: Scores  # the scores behind each mean
    seed_variance: float | None = None  # of the stratum's mean; it takes two seeds to tell

    @classmethod
    def of(cls, scores: Scores, copies: NDArray[np.intp] | None = None) -> "Stratum":
        """`copies` has one number for all the rows that are copies of one prompt."""
        seen = ~np.isnan(scores)
        sums, sizes = np.where(seen, scores, 0).sum(axis=1), seen.sum(axis=1).astype(float)
        variance = None
        if (several := sizes > 1).any():
            squares = np.where(seen, scores - (sums / np.maximum(sizes, 1))[:, None], 0) ** 2
            variance = float(squares.sum() / (sizes[several] - 1).sum() / sizes.sum())
        if copies is not None:
            sums, sizes = (np.bincount(copies, each).astype(float) for each in (sums, sizes))
        return cls(sums[sizes > 0] / sizes[sizes > 0], sizes[sizes > 0], variance)

    @property
    def mean(self) -> float:
        return float(self.means @ self.sizes / self.sizes.sum())

    def shares(self) -> Scores:
        """What each prompt adds to the mean's error."""
        return np.asarray((self.means - self.mean) * self.sizes / self.sizes.sum())


def errors_of(scores: Scores, copies: NDArray[np.intp]) -> Scores:
    """What each distinct prompt adds to the error of the scores' mean. A lost one adds nothing,
    and keeps its place, so that two metrics' errors can be added prompt by prompt."""
    seen = ~np.isnan(scores)
    sums, sizes = np.where(seen, scores, 0).sum(axis=1), seen.sum(axis=1)
    return np.asarray(np.bincount(copies, sums - sizes * sums.sum() / sizes.sum()) / sizes.sum())


class Spread(NamedTuple):
    variance: float
    freedom: float
    skewness: float


def spread_of(strata: list[Stratum]) -> Spread:
    """Of the mean of the strata's means. The degrees of freedom are Satterthwaite's."""
    every = np.concatenate([each.means for each in strata])
    variances, thirds, freedoms = [], [], []
    for stratum in strata:
        shares, count = stratum.shares() / len(strata), len(stratum.means)
        variance = float(shares @ shares) * count / max(1, count - 1)
        # A prompt with most of the images leaves the others little to say.
        worth = float(stratum.sizes.sum() ** 2 / (stratum.sizes @ stratum.sizes))
        if strata[1:] and count < FEWEST_IN_CATEGORY:
            # So few prompts often agree by chance. They are taken to vary as much as all do.
            variance = max(variance, float(every.var(ddof=1)) / worth / len(strata) ** 2)
            worth = FEWEST_IN_CATEGORY
        variances.append(variance)
        thirds.append(float(shares**2 @ shares) * count**2 / max(1, count - 1) / max(1, count - 2))
        freedoms.append(max(1.0, worth - 1))
    # Equal scores can leave a trace of rounding, which is no spread.
    if (variance := sum(variances)) <= 1e-24 * (every @ every):
        return Spread(0, sum(freedoms), 0)
    freedom = 1 / sum((v / variance) ** 2 / f for v, f in zip(variances, freedoms, strict=True))
    return Spread(variance, min(freedom, len(every) - 1), sum(thirds) / variance**1.5)


def students(value: float, spread: Spread, tail: float) -> Interval:
    """Student's interval, lengthened on the side of a long tail by Johnson's (1978) term."""
    t = -float(scipy.special.stdtrit(spread.freedom, tail))
    more, error = spread.skewness * (2 * t**2 + 1) / 6, math.sqrt(spread.variance)
    return value - error * (t - min(more, 0)), value + error * (t + max(more, 0))


def clopper_pearson(share: float, n: float, tail: float) -> Interval:
    hits = n * share
    low = float(scipy.special.betaincinv(hits, n - hits + 1, tail)) if share > 0 else 0
    return low, float(scipy.special.betaincinv(hits + 1, n - hits, 1 - tail)) if share < 1 else 1


def of_a_share(share: float, spread: Spread, n: int, prompts: int, tail: float) -> Interval:
    """Korn and Graubard's (1998): binomial, for as many independent images as vary this much."""
    if not spread.variance or prompts < FEWEST_PROMPTS:
        return clopper_pearson(share, prompts, tail)
    shrink = (scipy.special.stdtrit(n - 1, tail) / scipy.special.stdtrit(spread.freedom, tail)) ** 2
    return clopper_pearson(share, min(n, shrink * share * (1 - share) / spread.variance), tail)


def of_a_change(change: float, spread: Spread, n: int, prompts: int, tail: float) -> Interval:
    """In a share. A run may have missed the few images that change, so the variance counts one
    more pair that was helped and one that was hurt, as Bonett and Price (2012) do."""
    if not spread.variance:  # allow for the largest share of prompts that so many can all miss
        unseen = 1 - tail ** (1 / prompts)
        return change - unseen * (1 + change), change + unseen * (1 - change)
    variance = spread.variance + 2 / n**2
    skewness = spread.skewness * (spread.variance / variance) ** 1.5
    low, high = students(change, Spread(variance, spread.freedom, skewness), tail)
    return max(low, -1), min(high, 1)


def estimate(
    parts: Sequence[Scores | Stratum], bounds: Interval | None = None, tail: float = TAIL
) -> Estimate:
    """The unweighted mean of the parts' means, as in GenEval's overall score.

    `bounds` is (0, top) for an accuracy, and (−top, top) for a change in one.
    """
    every = (part if isinstance(part, Stratum) else Stratum.of(part) for part in parts)
    strata = [each for each in every if len(each.means)]
    value = sum(each.mean for each in strata) / len(strata)
    n, prompts = int(sum(x.sizes.sum() for x in strata)), sum(len(x.means) for x in strata)
    spread = spread_of(strata) if prompts > 1 else Spread(0, 0, 0)
    # Each category weighs the same, so a small one makes the whole less certain.
    worth = round(len(strata) ** 2 / sum(1 / len(each.means) for each in strata))
    if bounds is None:
        interval = students(value, spread, tail) if prompts > 1 else None
    else:
        rule, top = of_a_change if bounds[0] else of_a_share, bounds[1]
        scaled = spread._replace(variance=spread.variance / top**2)
        low, high = rule(value / top, scaled, n, worth, tail)
        interval = top * low, top * high
    by_seeds = [each.seed_variance for each in strata if each.seed_variance is not None]
    is_known = spread.variance and len(by_seeds) == len(strata)
    share = min(1.0, sum(by_seeds) / len(strata) ** 2 / spread.variance) if is_known else None
    return Estimate(value, interval, n, prompts, share, prompts < FEWEST_PROMPTS)


def within(found: Estimate, limits: Interval, scale: float) -> Estimate:
    """With its interval cut to the values that a metric can take."""
    if found.interval is None:
        return found
    (low, high), (lowest, highest) = found.interval, sorted(scale * end for end in limits)
    return replace(found, interval=(max(low, min(lowest, found.value)), min(high, highest)))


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


def jackknife(values: Scores, prompts: int, n: int, tail: float = TAIL) -> Estimate:
    """From what `leave_out` gave, or the difference of two such. It holds for sets of this size."""
    value, size = float(values[0]), group_size(prompts)
    if len(values) < 3:
        return Estimate(value, None, n, prompts, too_few=True)
    variance = float(values[1:].var(ddof=1)) * (prompts - size) ** 2 / (size * prompts)
    interval = students(value, Spread(variance, len(values) - 2, 0), tail)
    return Estimate(value, interval, n, prompts, too_few=prompts < FEWEST_PROMPTS)


def time_ratio(logs: Stratum, tail: float = TAIL) -> Estimate:
    """The geometric mean, from the logarithms of the samples' ratios."""
    found = estimate([logs], tail=tail)
    interval = found.interval and (math.exp(found.interval[0]), math.exp(found.interval[1]))
    return replace(found, value=math.exp(found.value), interval=interval)
