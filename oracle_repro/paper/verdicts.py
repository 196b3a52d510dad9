"""Judges each cell: a miniature's against its stored run, the others against the paper."""

import json
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from oracle_repro.engine.cells import Cell, Place
from oracle_repro.engine.gathering import timed_records
from oracle_repro.engine.names import GAIN, LEVEL, RATIO, SECONDS
from oracle_repro.methods.oracle.method import Oracle
from oracle_repro.paper.definitions import Protocol, Table, Tolerance, reason_from
from oracle_repro.paper.names import (
    DIFFERS,
    INCONCLUSIVE,
    MINI,
    NOT_COMPARABLE,
    NOT_REPRODUCED,
    ORACLE,
    PAPER,
    TABLES,
)
from oracle_repro.paper.rules import JUDGES, Verdict, despite_losses, is_by_image, judge_repeat
from oracle_repro.paper.selection import TablePlan

FALLS_SHORT = "the gain falls short of the paper's"
BEAR_ON_TIME = ("hardware", "batch_size", "offloaded", "tf32")  # of a sample's provenance


@dataclass(frozen=True, kw_only=True)
class Judged(Cell):
    role: str  # "verdict", "set-up" or "other"; see `Table.role`
    expected: float | None
    tolerance: float | None
    verdict: str
    reason: str
    paper_sign: str | None  # of a miniature's clear gain: "agrees", "differs" or "paper mixed"


def stored_path(number: int) -> Path:
    return TABLES / f"table{number}.mini.json"


def stored_claims(number: int) -> dict[str, dict[str, Any]]:
    """The value, interval and n of each claim, in the miniature run that the package ships."""
    path = stored_path(number)
    return json.loads(path.read_text(encoding="utf-8"))["claims"] if path.exists() else {}


def load_stored(number: int) -> dict[str, float]:
    return {claim: cell["value"] for claim, cell in stored_claims(number).items()}


def tolerance_for(
    protocol: Protocol, scale: str, claim: Place, expected: float
) -> Tolerance | None:
    tolerances = protocol.tolerances
    if scale == PAPER and claim.kind != LEVEL:  # these are shares of the paper's own figure
        return replace(share := tolerances[claim.kind], within=share.within * abs(expected))
    names = (f"{claim.method} {claim.metric}", claim.metric, protocol.columns[claim.metric])
    return next((tolerances[name] for name in names if name in tolerances), None)


def run_obstacle(plan: TablePlan, cell: Cell) -> Verdict | None:
    """Why this run's samples are not those that the expected number is for."""
    own, group, is_mini = plan.own, (cell.model, cell.prompts), plan.scale == MINI
    arm = next(each for each in plan.arms if each.name == (*group, cell.method))
    needed = plan.set_sizes[cell.prompts] * own.seeds
    if cell.optimised and not is_mini:
        return NOT_COMPARABLE, "the method optimises this metric, with weights that we had to guess"
    if cell.warning and not is_mini:
        return NOT_COMPARABLE, "the detector found almost nothing"
    if not is_by_image(cell) and arm.size != needed:
        return NOT_COMPARABLE, f"it moves with the number of images: {arm.size} here, not {needed}"
    if len(arm.prompts) < plan.set_sizes[cell.prompts] or arm.seeds < own.seeds:
        return INCONCLUSIVE, f"too few samples: {arm.size} of the table's {needed:,}"
    if cell.kind == RATIO:
        pair = (x for x in plan.arms if x.name[:2] == group and x.row in (ORACLE, arm.row))
        records = [record for each in pair for record in timed_records(each)]
        if len({tuple(map(x["provenance"].get, BEAR_ON_TIME)) for x in records}) > 1:
            return NOT_COMPARABLE, "the two methods were timed on different hardware or settings"
        if any(record["recomputed"] for record in records):
            return NOT_COMPARABLE, "one side was recomputing activations, which skews the times"
    other_reading = isinstance(arm.method, Oracle) and arm.method.reading != "paper"
    if is_mini and (other_reading or arm.seeds != own.seeds or arm.setup != own.models[cell.model]):
        return NOT_COMPARABLE, "the seeds, reading or precision are not those of the stored run"
    return None


def paper_sign(table: Table, cell: Cell) -> str | None:
    """Whether a miniature's gain points as the paper's does, on all of the paper's prompt sets. A
    gain whose interval includes zero points nowhere."""
    names = table.protocols[MINI].stands_for
    model, metric = (names.get(name, name) for name in (cell.model, cell.metric))
    claims = (Place(GAIN, model, p, cell.method, metric) for p in table.protocols[PAPER].prompts)
    signs = {np.sign(gain) for claim in claims if (gain := table.in_paper(claim)) is not None}
    if not signs or cell.finding in ("unclear", "no change"):
        return None
    return (
        "paper mixed" if len(signs) > 1 else "agrees" if np.sign(cell.value) in signs else "differs"
    )


def against_paper(protocol: Protocol, cell: Cell, expected: float, tolerance: float) -> Verdict:
    """Where we had to guess at the paper's protocol, a shortfall may be our own."""
    verdict = despite_losses(JUDGES[cell.kind], cell, expected, tolerance)
    if verdict[0] == NOT_REPRODUCED and (guess := reason_from(protocol.guesses, cell.place)):
        return INCONCLUSIVE, f"{FALLS_SHORT}, but {guess}"
    return verdict


def with_verdict(plan: TablePlan, cell: Cell, stored: dict[str, float]) -> Judged:
    claim, is_mini = cell.place, plan.scale == MINI
    expected = stored.get(str(claim)) if is_mini else plan.table.in_paper(claim)
    tolerance = None if expected is None else tolerance_for(plan.own, plan.scale, claim, expected)
    if cell.metric == SECONDS and (is_mini or cell.kind == LEVEL):
        verdict, expected = (NOT_COMPARABLE, "seconds belong to one machine"), None
    elif expected is None and is_mini and claim.prompts in plan.own.prompts:
        verdict = DIFFERS, "the stored run lacks this claim; record it again"
    elif expected is None:
        verdict = NOT_COMPARABLE, "there is no such number to compare with"
    elif not is_mini and (reason := plan.table.obstacle(claim)):
        verdict = NOT_COMPARABLE, reason
    elif obstacle := run_obstacle(plan, cell):
        verdict = obstacle
    elif tolerance is None:
        raise LookupError(f"Table {plan.table.number} has no tolerance for {claim}.")
    elif is_mini:
        verdict = despite_losses(judge_repeat, cell, expected, tolerance.within)
    else:
        verdict = against_paper(plan.own, cell, expected, tolerance.within)
    return Judged(
        **{field.name: getattr(cell, field.name) for field in fields(Cell)},
        role=plan.table.role(plan.scale, claim),
        expected=expected,
        tolerance=tolerance.within if tolerance else None,
        verdict=verdict[0],
        reason=verdict[1],
        paper_sign=paper_sign(plan.table, cell) if is_mini and cell.kind == GAIN else None,
    )
