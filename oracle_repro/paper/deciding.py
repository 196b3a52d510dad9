"""Runs a table's rounds, for `--decide`."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from oracle_repro.engine.run import Result
from oracle_repro.engine.survey import gaps_of
from oracle_repro.metrics.accuracy import Accuracy
from oracle_repro.metrics.registry import METRICS
from oracle_repro.paper.definitions import miniature_target
from oracle_repro.paper.names import MINI, VERDICT
from oracle_repro.paper.rounds import (
    Asked,
    Group,
    Multiples,
    Question,
    add_seeds,
)
from oracle_repro.paper.selection import TablePlan
from oracle_repro.progress import Say


def questions_of(plan: TablePlan, result: Result) -> dict[Group, list[Question]]:
    """A miniature has no claim of the paper. It asks whether Oracle raises its accuracy as much
    as the paper says that it raises SDXL's."""
    found: dict[Group, list[Question]] = defaultdict(list)
    for cell in (c for c in result.cells if plan.table.role(plan.scale, c.place) == VERDICT):
        if plan.scale == MINI:
            is_accuracy = issubclass(METRICS[plan.protocol.columns[cell.metric]], Accuracy)
            target = miniature_target() if is_accuracy else None
        else:  # no number of seeds makes up for a detector that sees nothing
            target = None if cell.warning else plan.table.in_paper(cell.place)
        if target:
            found[cell.model, cell.prompts].append(Question.about(plan.table, cell, target))
    return found


@dataclass
class Rounds:
    """Starts from the first round's result, and ends with the last's."""

    plan: TablePlan
    result: Result
    run: Callable[[TablePlan], Result]
    until: float  # on the clock of `time.monotonic`
    say: Say
    planned: float = 0  # seconds of the coming round, by the times that its rows have stored
    pace: float = 1  # how much longer than planned the last round took, with loading and scoring

    def fits(self, multiples: Multiples, group: Group) -> bool:
        each = {(e.model, e.prompts, e.method): e.total_seconds or 0 for e in self.result.expenses}
        arms = (arm for arm in self.plan.with_seeds(multiples).arms if arm.name[:2] == group)
        seconds = sum(gaps_of(arm).images * each.get(arm.name, 0) for arm in arms)
        # What the store has already takes no time, so a rerun gets as far as the last run did.
        if seconds and time.monotonic() + self.pace * (self.planned + seconds) > self.until:
            return False
        self.planned += seconds
        return True

    def measure(self, multiples: Multiples, growing: list[Group]) -> Asked:
        self.plan, started = self.plan.with_seeds(multiples), time.monotonic()
        for group in growing:
            self.say(f"Undecided: {' on '.join(group)} now gets {self.plan.seeds_on(group)} seeds.")
        self.result = self.run(self.plan)
        if self.planned:
            self.pace, self.planned = (time.monotonic() - started) / self.planned, 0
        return questions_of(self.plan, self.result)

    def decide(self) -> dict[Group, str]:
        """Returns why each group got no more seeds."""
        first = questions_of(self.plan, self.result)
        return add_seeds(first, self.measure, self.fits, self.plan.scale != MINI)[1]
