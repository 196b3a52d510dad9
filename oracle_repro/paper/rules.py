"""How one measured number is set against the expected one. docs/tables.md explains."""

import math
from collections.abc import Callable
from dataclasses import replace

from oracle_repro.engine.cells import Cell, Place
from oracle_repro.engine.names import GAIN, LEVEL, RATIO
from oracle_repro.metrics.registry import METRICS
from oracle_repro.paper.names import (
    DIFFERS,
    INCONCLUSIVE,
    MATCHES,
    NOT_REPRODUCED,
    REPEATS,
    REPRODUCED,
)

Verdict = tuple[str, str]  # and its reason
Judge = Callable[[Cell, float, float], Verdict]  # from the cell, its expected value and tolerance

# An effect of 1.3 half-widths of a corrected interval is found about four times in five.
POWER_FACTOR = 1.3
LOST = "the samples that failed"  # how a reason begins that blames them


def is_by_image(cell: Cell | Place) -> bool:
    return cell.metric not in METRICS or METRICS[cell.metric].per_image


def too_few(cell: Cell, half_width: float) -> Verdict:
    """An interval narrows with the root of the number of samples."""
    ends = cell.interval if cell.kind == LEVEL else cell.corrected
    if ends is None or half_width <= 0:
        return INCONCLUSIVE, f"too few samples: {cell.n}"
    factor = max(2, ((ends[1] - ends[0]) / 2 / half_width) ** 2)
    # More seeds steady a paired gain, but not a level, whose prompts differ; and they change FID.
    source = "" if cell.kind != LEVEL and is_by_image(cell) else ", from more prompts"
    need = f"about {math.ceil(factor * cell.n):,} would do{source}"
    return INCONCLUSIVE, f"too few samples: {cell.n}, where {need}"


def judge_level(cell: Cell, expected: float, tolerance: float) -> Verdict:
    low, high = cell.corrected or (-math.inf, math.inf)
    if low > expected + tolerance or high < expected - tolerance:
        return DIFFERS, "the whole corrected interval is outside the tolerance"
    if (excess := abs(cell.value - expected) - tolerance) > 0:
        return too_few(cell, excess)
    if not cell.interval or cell.interval[1] - cell.interval[0] > 2 * tolerance:
        return too_few(cell, tolerance)
    return MATCHES, "within the tolerance, with an interval no wider than it"


def judge_gain(cell: Cell, expected: float, tolerance: float) -> Verdict:
    """The change must be there, and in the paper's direction. A larger one does no harm."""
    sign = math.copysign(1, expected)
    low, high = sorted(sign * end for end in cell.corrected or (-math.inf, math.inf))
    if high < (least := abs(expected) - tolerance):
        return NOT_REPRODUCED, "the whole corrected interval is short of half the paper's change"
    if low <= 0:
        return too_few(cell, abs(expected) / POWER_FACTOR)
    if (shortfall := least - abs(cell.value)) > 0:
        return too_few(cell, shortfall)
    return REPRODUCED, "the corrected interval excludes zero, with half the paper's change or more"


def judge_ratio(cell: Cell, expected: float, tolerance: float) -> Verdict:
    """The paper's claim is that Oracle is this much faster. Being faster still does no harm."""
    low, high = cell.corrected or (0, math.inf)
    if high < (least := expected - tolerance):
        return NOT_REPRODUCED, "Oracle's lead in time is smaller than the paper's"
    if low >= least:
        return REPRODUCED, "Oracle's lead in time is near enough to the paper's, or larger"
    return too_few(cell, abs(cell.value - least))


def judge_repeat(cell: Cell, expected: float, tolerance: float) -> Verdict:
    """A miniature has its stored run's seeds, so the interval has no say."""
    near = abs(cell.value - expected) <= tolerance
    where = f"{'within' if near else 'outside'} the tolerance of the stored miniature run"
    return REPEATS if near else DIFFERS, where


JUDGES: dict[str, Judge] = {LEVEL: judge_level, GAIN: judge_gain, RATIO: judge_ratio}


def despite_losses(judge: Judge, cell: Cell, expected: float, tolerance: float) -> Verdict:
    """A verdict is firm only if it would stand whatever the lost samples had scored."""
    verdict = judge(cell, expected, tolerance)
    if verdict[0] == INCONCLUSIVE or not cell.extremes:
        return verdict
    others = [replace(cell, value=each.value, corrected=each.interval) for each in cell.extremes]
    if others[0].value < expected < others[1].value:  # both ends can fail, on opposite sides
        shift = expected - cell.value
        corrected = cell.corrected and (cell.corrected[0] + shift, cell.corrected[1] + shift)
        others.append(replace(cell, value=expected, corrected=corrected))
    if all(judge(other, expected, tolerance)[0] == verdict[0] for other in others):
        return verdict
    return INCONCLUSIVE, f"{LOST} ({cell.lost}) could change the verdict"
