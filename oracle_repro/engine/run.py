"""Fills the store for a plan, and reads the result from it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from oracle_repro.engine.cells import Cell, make_cells
from oracle_repro.engine.drawing import draw
from oracle_repro.engine.failures import Loss
from oracle_repro.engine.gathering import Expense, expense_of
from oracle_repro.engine.helpers import Helpers
from oracle_repro.engine.plan import Arm, Plan
from oracle_repro.engine.scoring import score
from oracle_repro.engine.store.files import key_of
from oracle_repro.engine.summaries import Summaries
from oracle_repro.engine.supplies import fetch_everything
from oracle_repro.engine.survey import gaps_of
from oracle_repro.engine.work import Work
from oracle_repro.engine.workers import check_writable


@dataclass(frozen=True)
class Result:
    plan: Plan
    arms: list[Arm]  # all of the plan's, or those that come first
    work: Work
    cells: Sequence[Cell]
    expenses: list[Expense]  # one for each arm

    @property
    def provenance(self) -> list[dict[str, str]]:
        """Of the stored samples, which other machines may have made."""
        origins = [origin for expense in self.expenses for origin in expense.provenance]
        return [origin for i, origin in enumerate(origins) if origin not in origins[:i]]

    @property
    def broken(self) -> list[tuple[Arm, str | None]]:
        """Each arm whose images (None), or scores by a metric, all failed or were given up."""
        losses = [((x.model, x.prompts, x.method, x.metric), x.tried) for x in self.work.losses]
        lost = Counter(where for where, _ in losses)
        given_up = {where for where, tried in losses if not tried}
        found = []
        for arm in self.arms:
            undrawn, names = lost[*arm.name, None], (*arm.metrics, *self.plan.gauges)
            for what, due in [
                (None, arm.size),
                *((name, arm.due(name) - undrawn) for name in names),
            ]:
                if lost[*arm.name, what] >= due > 0 or (*arm.name, what) in given_up:
                    found.append((arm, what))
        return found


def run(plan: Plan, work: Work | None = None, first_only: bool = False) -> Result:
    """Makes only what the store lacks. The reference and the focus are finished first, and with
    `first_only` the other rows are left out."""
    first, rest = (plan.stages[0], []) if first_only else plan.stages
    arms, work = first if first_only else plan.arms, work or Work()
    gaps = list(map(gaps_of, arms))
    if any(each.images or any(each.scores.values()) for each in gaps):
        check_writable(plan.store)
    plan.store.tidy()

    @cache
    def get_ready() -> None:
        if any(each.has_work or each.metrics for each in gaps):
            work.will_load()
            fetch_everything(gaps)

    if any(each.has_work for each in gaps):
        get_ready()
    for arm in (arm for arm in plan.arms if key_of(arm.fields) != key_of(arm.shelf.fields)):
        del vars(arm)["shelf"]  # a file's hash was not known before it was here

    # Scoring waits for the images, so that a model and a scorer never share the memory.
    with Helpers(plan, gaps, work.say) as helpers:
        helpers.start()
        with helpers.beside():
            draw(plan, first, work)
        with helpers.beside():
            score(plan, first, work)
        with helpers.beside():
            draw(plan, rest, work)
        helpers.dismiss()
    score(plan, rest, work)
    cells = make_cells(Summaries(plan, get_ready), arms, losses := dict[Any, Loss]())
    work.losses += losses.values()
    return Result(plan, arms, work, cells, list(map(expense_of, arms)))
