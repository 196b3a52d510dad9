"""The share of the claimed gain: many small gains as one number, which is 1 if the paper is right.

Each gain is weighted by its claim over its measured variance. Were the gains independent, no other
weights would estimate the share more exactly. They need not be: the interval is taken over prompts,
with all of one prompt's gains added up first.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import Any

import numpy as np

from oracle_repro.engine.cells import Cell, Place
from oracle_repro.engine.statistics import (
    TAIL,
    Estimate,
    Interval,
    Scores,
    Stratum,
    spread_of,
    students,
)

Claimed = tuple[Cell, float]  # a measured gain, and the paper's

ROUNDING = 1e-20  # a variance this small, over the square of its claim, is none


def variance_of(cell: Cell) -> float:
    """Of a measured gain."""
    if cell.errors is not None:
        return float(cell.errors @ cell.errors)
    return ((cell.interval[1] - cell.interval[0]) / 2 / 1.96) ** 2 if cell.interval else 0


def weights_of(gains: Sequence[Claimed]) -> list[float]:
    """Scaled so that the claims themselves add up to 1."""
    relative = [variance_of(cell) / claim**2 for cell, claim in gains]
    # A gain that never varies, as where no noise moved, would take all the weight.
    usual = median([x for x in relative if x > ROUNDING] or [1])
    parts = [1 / (x if x > ROUNDING else usual) for x in relative]
    return [part / sum(parts) / claim for part, (_, claim) in zip(parts, gains, strict=True)]


def reach(weight: float, value: float, ends: Interval | None) -> Interval:
    """How far a weighted gain's interval lies below and above it."""
    low, high = sorted(weight * (end - value) for end in ends or (-math.inf, math.inf))
    return low, high


def errors_in_share(errors: Scores, weight: float, pull: float) -> Scores:
    """What each prompt adds to the share's error through one gain. It moves the gain, and it also
    moves the variance behind the weight, which matters as far as this gain `pull`s on the share."""
    squares = errors**2
    total = squares.sum()
    return weight * errors - (pull * (squares / total - 1 / len(errors)) if total else 0)


def pooled_intervals(
    value: float, gains: Sequence[Claimed], weights: list[float], tail: float
) -> tuple[Interval | None, Interval | None]:
    """The plain interval and the corrected one.

    A prompt set is one sample, whichever models and metrics it serves. An accuracy or FID is no
    plain mean over prompts, so its own interval is added whole, which errs on the wide side.
    """
    by_set: dict[str, Any] = defaultdict(float)
    plain, corrected = np.full((2, 2), value)
    for weight, (cell, claim) in zip(weights, gains, strict=True):
        if cell.errors is None or not cell.interval:
            plain += reach(weight, cell.value, cell.interval)
            corrected += reach(weight, cell.value, cell.corrected)
        else:
            pull = weight * (cell.value - value * claim)
            by_set[cell.prompts] += errors_in_share(cell.errors, weight, pull)
    # `spread_of` is for a mean of means, and these errors are parts of a sum.
    if strata := [Stratum(len(by_set) * len(x) * x, np.ones(len(x))) for x in by_set.values()]:
        plain += students(0, spread := spread_of(strata), TAIL)
        corrected += students(0, spread, tail)
    if not np.isfinite(corrected).all():
        return None, None
    return tuple(plain.tolist()), tuple(corrected.tolist())


def extremes_of(
    value: float, ends: Interval, weighted: list[tuple[float, Cell]]
) -> tuple[Estimate, ...]:
    """The share if every lost sample had been at its worst for the paper, and at its best."""
    found = []
    for pick in (min, max):
        moves = np.zeros(3)
        for weight, cell in ((w, cell) for w, cell in weighted if cell.extremes):
            far = pick((weight * x.value, x.value, x.interval) for x in cell.extremes)
            now = reach(weight, cell.value, cell.corrected)
            wider = np.subtract(reach(weight, *far[1:]), now)
            moves += far[0] - weight * cell.value + np.array([0, *wider])
        found.append(Estimate(value + moves[0], (ends[0] + moves[1], ends[1] + moves[2]), 0))
    return tuple(found)


def share_of(gains: Sequence[Claimed], place: Place, tail: float) -> Cell:
    """`tail` is that of the corrected interval."""
    weights = weights_of(gains)
    weighted = [(w, cell) for w, (cell, _) in zip(weights, gains, strict=True)]
    value = sum(weight * cell.value for weight, cell in weighted)
    plain, corrected = pooled_intervals(value, gains, weights, tail)
    lost = sum(cell.lost for cell, _ in gains)
    parts = [weight**2 * variance_of(cell) for weight, cell in weighted]
    by_seeds = [cell.seed_share for cell, _ in gains if cell.seed_share is not None]
    is_known = len(by_seeds) == len(gains) and any(parts)
    return Cell(
        *place,
        value,
        plain,
        n=sum({(cell.model, cell.prompts): cell.n for cell, _ in gains}.values()),
        lost=lost,
        extremes=extremes_of(value, corrected, weighted) if lost and corrected else (),
        corrected=corrected,
        distinct_prompts=sum({cell.prompts: cell.distinct_prompts for cell, _ in gains}.values()),
        too_few=all(cell.too_few for cell, _ in gains),
        seed_share=float(np.average(by_seeds, weights=parts)) if is_known else None,
    )
