"""Runs a table's rounds, for `--decide`."""

import time
from collections import defaultdict
from collections.abc import Callable

from oracle_repro.engine.run import Result
from oracle_repro.engine.survey import find_gaps
from oracle_repro.paper.definitions import MINI, VERDICT, miniature_target
from oracle_repro.paper.rounds import (
    NO_HELP,
    NO_TIME,
    ROUNDS,
    Group,
    Question,
    following,
    why_stop,
)
from oracle_repro.paper.rules import NOT_REPRODUCED, is_by_image
from oracle_repro.paper.selection import TablePlan
from oracle_repro.progress import Say

SETTLED = "another part has decided the table"


def questions_of(plan: TablePlan, result: Result) -> dict[Group, list[Question]]:
    """A miniature has no claim of the paper. It asks whether Oracle raises its accuracy as much
    as the paper says that it raises SDXL's."""
    found: dict[Group, list[Question]] = defaultdict(list)
    for cell in (c for c in result.cells if plan.table.role(plan.scale, c.place) == VERDICT):
        target = miniature_target() if plan.scale == MINI else plan.table.in_paper(cell.place)
        if target:
            found[cell.model, cell.prompts].append(Question(cell, target, plan.slack * abs(target)))
    return found


def seconds_for(plan: TablePlan, group: Group, result: Result, pace: float | None) -> float:
    """What the store lacks of this group, at its stored times. `pace` is how much longer than
    those the rounds have taken here, with their loading and scoring."""
    each = {(e.model, e.prompts, e.method): e.total_seconds or 0 for e in result.expenses}
    gaps = (gaps for gaps in find_gaps(plan) if gaps.arm.name[:2] == group)
    return (pace or 1) * sum(x.images * each.get(x.arm.name, 0) for x in gaps)


def decide(
    plan: TablePlan, result: Result, measure: Callable[[TablePlan], Result], until: float, say: Say
) -> tuple[TablePlan, Result, dict[Group, str]]:
    """From the first round's result. Also returns why each group got no more seeds. `until` is on
    the clock of `time.monotonic`."""
    multiples, pace = dict.fromkeys(questions_of(plan, result), ROUNDS[0]), None
    stops: dict[Group, str] = {}
    while True:
        for group, questions in questions_of(plan, result).items():
            # More seeds would change a metric of the set, which moves with the number of images.
            is_fixed = not all(is_by_image(each.cell) for each in questions)
            if reason := why_stop(questions, multiples[group]) or (NO_HELP if is_fixed else None):
                stops[group] = reason
        if NOT_REPRODUCED in stops.values() and plan.scale != MINI:
            stops = dict.fromkeys(multiples, SETTLED) | stops
        planned, chosen = 0.0, plan
        for group in (group for group in multiples if group not in stops):
            more = multiples | {group: following(multiples[group])}
            seconds = seconds_for(wider := plan.with_seeds(more), group, result, pace)
            if seconds and time.monotonic() + planned + seconds > until:
                stops[group] = NO_TIME
            else:
                multiples, chosen, planned = more, wider, planned + seconds
                seeds = wider.seeds_on(group)
                say(f"Undecided for {' on '.join(group)}, so that now gets {seeds} seeds.")
        if chosen is plan:
            return plan, result, stops
        started = time.monotonic()
        plan, result = chosen, measure(chosen)
        if planned:
            pace = (pace or 1) * (time.monotonic() - started) / planned
