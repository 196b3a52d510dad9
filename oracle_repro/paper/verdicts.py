"""Judges each cell: a miniature's against its stored run, the others against the paper."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from oracle_repro.engine.cells import Cell, Place
from oracle_repro.engine.columns import GAIN, LEVEL, RATIO
from oracle_repro.engine.experiment import SECONDS
from oracle_repro.engine.gathering import Expense
from oracle_repro.methods.oracle.method import Oracle
from oracle_repro.metrics.registry import METRICS
from oracle_repro.paper.definitions import MINI, ORACLE, PAPER, TABLES, Protocol, Table, Tolerance
from oracle_repro.paper.selection import TablePlan

REPRODUCED, NOT_REPRODUCED = "reproduced", "not reproduced"
INCONCLUSIVE, NOT_COMPARABLE, NOT_RUN = "inconclusive", "not comparable", "not run"

Verdict = tuple[str, str]  # and its reason

# An effect of 1.43 half-widths of a 95% interval is found four times in five.
POWER_FACTOR = 1.43


@dataclass(frozen=True, kw_only=True)
class Judged(Cell):
    expected: float | None
    tolerance: float | None
    verdict: str
    reason: str
    paper_sign: str | None  # of a miniature's gain: "agrees", "differs" or "paper mixed"


def stored_path(number: int) -> Path:
    return TABLES / f"table{number}.mini.json"


def stored_claims(number: int) -> dict[str, dict[str, Any]]:
    """The value, interval and n of each claim, in the miniature run that the package ships."""
    path = stored_path(number)
    return json.loads(path.read_text(encoding="utf-8"))["claims"] if path.exists() else {}


def load_stored(number: int) -> dict[str, float]:
    return {claim: cell["value"] for claim, cell in stored_claims(number).items()}


def too_few(cell: Cell, half_width: float) -> Verdict:
    """An interval narrows with the root of the number of samples."""
    if cell.interval is None or half_width <= 0:
        return INCONCLUSIVE, f"too few samples: {cell.n}"
    factor = max(2, ((cell.interval[1] - cell.interval[0]) / 2 / half_width) ** 2)
    # More seeds steady a paired gain, but not a level, whose prompts differ; and they change FID.
    by_seeds = cell.kind != LEVEL and (cell.metric not in METRICS or METRICS[cell.metric].per_image)
    need = f"about {math.ceil(factor * cell.n):,} would do" + (
        "" if by_seeds else ", from more prompts"
    )
    return INCONCLUSIVE, f"too few samples: {cell.n}, where {need}"


def judge_level(cell: Cell, expected: float, tolerance: float) -> Verdict:
    low, high = cell.interval or (-math.inf, math.inf)
    if low > expected + tolerance or high < expected - tolerance:
        return NOT_REPRODUCED, "the whole interval is outside the tolerance"
    if (excess := abs(cell.value - expected) - tolerance) > 0:
        return too_few(cell, excess)
    if high - low > 2 * tolerance:
        return too_few(cell, tolerance)
    return REPRODUCED, "within the tolerance, with an interval no wider than it"


def judge_gain(cell: Cell, expected: float, tolerance: float) -> Verdict:
    """The change must be there, and in the paper's direction. A larger one does no harm."""
    low, high = sorted(
        math.copysign(1, expected) * end for end in cell.interval or (-math.inf, math.inf)
    )
    if high < abs(expected) - tolerance:
        return NOT_REPRODUCED, "the whole interval falls too far short of the paper's change"
    if low <= 0:
        return too_few(cell, abs(expected) / POWER_FACTOR)
    if (shortfall := abs(expected) - tolerance - abs(cell.value)) > 0:
        return too_few(cell, shortfall)
    return REPRODUCED, "the interval excludes zero, and the change is near the paper's or larger"


def judge_ratio(cell: Cell, expected: float, tolerance: float) -> Verdict:
    """The paper's claim is that Oracle is this much faster. Being faster still does no harm."""
    low, high = cell.interval or (0, math.inf)
    if high < (least := expected - tolerance):
        return NOT_REPRODUCED, "Oracle's lead in time is smaller than the paper's"
    if low >= least:
        return REPRODUCED, "Oracle's lead in time is near enough to the paper's, or larger"
    return too_few(cell, abs(cell.value - least))


def judge_repeat(cell: Cell, expected: float, tolerance: float) -> Verdict:
    """A miniature has its stored run's seeds, so the interval has no say."""
    near = abs(cell.value - expected) <= tolerance
    where = f"{'within' if near else 'outside'} the tolerance of the stored miniature run"
    return REPRODUCED if near else NOT_REPRODUCED, where


JUDGES = {LEVEL: judge_level, GAIN: judge_gain, RATIO: judge_ratio}


def despite_losses(
    judge: Callable[[Cell, float, float], Verdict], cell: Cell, expected: float, tolerance: float
) -> Verdict:
    """A verdict is firm only if it would stand whatever the lost samples had scored."""
    verdict = judge(cell, expected, tolerance)
    if verdict[0] == INCONCLUSIVE or not cell.extremes:
        return verdict
    others = [replace(cell, value=each.value, interval=each.interval) for each in cell.extremes]
    if others[0].value < expected < others[1].value:  # both ends can fail, on opposite sides
        shift = expected - cell.value
        interval = cell.interval and (cell.interval[0] + shift, cell.interval[1] + shift)
        others.append(replace(cell, value=expected, interval=interval))
    if all(judge(other, expected, tolerance)[0] == verdict[0] for other in others):
        return verdict
    return INCONCLUSIVE, f"the samples that failed ({cell.lost}) could change the verdict"


def tolerance_for(
    protocol: Protocol, scale: str, claim: Place, expected: float
) -> Tolerance | None:
    tolerances = protocol.tolerances
    if scale == PAPER and claim.kind != LEVEL:  # these are shares of the paper's own figure
        return replace(share := tolerances[claim.kind], within=share.within * abs(expected))
    names = (f"{claim.method} {claim.metric}", claim.metric, protocol.columns[claim.metric])
    return next((tolerances[name] for name in names if name in tolerances), None)


def stated_obstacle(protocol: Protocol, claim: Place) -> str | None:
    """The reason that the table's file gives, if any, why the paper's number is no target."""
    for rule in protocol.not_comparable:
        if all(value in rule.get(name, [value]) for name, value in claim._asdict().items()):
            return str(rule["reason"])
    return None


def run_obstacle(plan: TablePlan, cell: Cell, expenses: list[Expense]) -> Verdict | None:
    """Why this run's samples are not those that the expected number is for."""
    own, group = plan.own, (cell.model, cell.prompts)
    arm = next(n for n in plan.arms if (n.model, n.prompt_set, n.row) == (*group, cell.method))
    needed = plan.set_sizes[cell.prompts] * own.seeds
    metric = METRICS.get(own.columns[cell.metric])
    if metric and not metric.per_image and arm.size != needed:
        return NOT_COMPARABLE, f"it moves with the number of images: {arm.size} here, not {needed}"
    if len(arm.prompts) < plan.set_sizes[cell.prompts] or arm.seeds < own.seeds:
        return INCONCLUSIVE, f"too few samples: {arm.size} of the table's {needed:,}"
    if cell.kind == RATIO:
        pair = [
            e for e in expenses if (e.model, e.prompts) == group and e.method in (ORACLE, arm.row)
        ]
        if len({(o["hardware"], o["batch_size"]) for e in pair for o in e.provenance}) > 1:
            return NOT_COMPARABLE, "the two methods were timed on different hardware or batch sizes"
        if any(e.recomputed for e in pair):
            return NOT_COMPARABLE, "one side was recomputing activations, which skews the times"
    other_reading = isinstance(arm.method, Oracle) and arm.method.reading != "paper"
    changed = other_reading or arm.seeds != own.seeds or arm.setup != own.models[cell.model]
    if plan.scale == MINI and changed:
        return NOT_COMPARABLE, "the seeds, reading or precision are not those of the stored run"
    return None


def paper_sign(table: Table, cell: Cell) -> str | None:
    """Whether a miniature's gain points as the paper's does, on all of the paper's prompt sets."""
    names = table.protocols[MINI].stands_for
    model, metric = (names.get(name, name) for name in (cell.model, cell.metric))
    claims = (Place(GAIN, model, p, cell.method, metric) for p in table.protocols[PAPER].prompts)
    signs = {np.sign(gain) for claim in claims if (gain := table.in_paper(claim)) is not None}
    if not signs or not cell.value:
        return None
    return (
        "paper mixed" if len(signs) > 1 else "agrees" if np.sign(cell.value) in signs else "differs"
    )


def with_verdict(
    plan: TablePlan, cell: Cell, stored: dict[str, float], expenses: list[Expense]
) -> Judged:
    claim, is_mini = cell.place, plan.scale == MINI
    expected = stored.get(str(claim)) if is_mini else plan.table.in_paper(claim)
    tolerance = None if expected is None else tolerance_for(plan.own, plan.scale, claim, expected)
    if cell.metric == SECONDS and (is_mini or cell.kind == LEVEL):
        verdict, expected = (NOT_COMPARABLE, "seconds belong to one machine"), None
    elif expected is None and is_mini and claim.prompts in plan.own.prompts:
        verdict = NOT_REPRODUCED, "the stored run lacks this claim; record it again"
    elif expected is None:
        verdict = NOT_COMPARABLE, "there is no such number to compare with"
    elif reason := stated_obstacle(plan.own, claim):
        verdict = NOT_COMPARABLE, reason
    elif obstacle := run_obstacle(plan, cell, expenses):
        verdict = obstacle
    elif tolerance is None:
        raise LookupError(f"Table {plan.table.number} has no tolerance for {claim}.")
    elif is_mini:
        verdict = despite_losses(judge_repeat, cell, expected, tolerance.within)
    elif cell.kind == GAIN and abs(expected) <= 1.5 * plan.table.last_digit.get(cell.metric, 0.01):
        verdict = NOT_COMPARABLE, "the paper's change is within the rounding of its numbers"
    else:
        verdict = despite_losses(JUDGES[cell.kind], cell, expected, tolerance.within)
    return Judged(
        **{field.name: getattr(cell, field.name) for field in fields(Cell)},
        expected=expected,
        tolerance=tolerance.within if tolerance else None,
        verdict=verdict[0],
        reason=verdict[1],
        paper_sign=paper_sign(plan.table, cell) if is_mini and cell.kind == GAIN else None,
    )
