"""Runs a table's rounds, within their time."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from oracle_repro.engine.survey import gaps_of
from oracle_repro.paper.decision import Decision
from oracle_repro.paper.results import TableResult
from oracle_repro.paper.rounds import Multiples, add_seeds
from oracle_repro.paper.selection import TablePlan
from oracle_repro.progress import Say

USUAL_HOURS = 12  # of drawing Gaussian noise and Oracle, in all rounds together


def time_allowed(plan: TablePlan) -> list[str]:
    """What a run says of its rounds before it starts."""
    if not plan.adds_seeds:
        return []
    if (hours := plan.options.hours) is not None:
        limit = f"in rounds that end within {hours:g} hours of the start"
    elif plan.options.decide:
        limit = "with no limit on the time"
    else:
        limit = f"up to {USUAL_HOURS} hours of drawing those two in all"
    return [f"If the table is undecided, Gaussian noise and Oracle then get more seeds, {limit}."]


@dataclass
class Rounds:
    """Starts from the first round's result, and ends with the last's."""

    result: TableResult
    plan: TablePlan
    run: Callable[[TablePlan], TableResult]
    started: float  # the run, on the clock of `time.monotonic`
    say: Say
    planned: float = 0  # seconds of the coming round, by the times that its rows have stored
    pace: float = 1  # how much longer than planned the last round took, with loading and scoring

    def fits(self, multiples: Multiples) -> bool:
        each = {(e.model, e.prompts, e.method): e.total_seconds or 0 for e in self.result.expenses}
        arms, options = self.plan.with_seeds(multiples).stages[0], self.plan.options
        self.planned = sum(gaps_of(arm).images * each.get(arm.name, 0) for arm in arms)
        if not self.planned:  # so a rerun gets as far as the last run did
            return True
        if options.hours is None and not options.decide:
            # Stored samples count too, or every export of an undecided table would draw again.
            return sum(arm.size * each.get(arm.name, 0) for arm in arms) <= 3600 * USUAL_HOURS
        hours = math.inf if options.hours is None else options.hours
        return time.monotonic() + self.pace * self.planned <= self.started + 3600 * hours

    def measure(self, multiples: Multiples) -> Decision:
        before, self.plan, started = self.plan, self.plan.with_seeds(multiples), time.monotonic()
        for model in multiples:
            group = model, self.plan.protocol.prompts[0]
            if (seeds := self.plan.seeds_on(group)) > before.seeds_on(group):
                self.say(f"The table is undecided, so {model} now gets {seeds} seeds.")
        self.result = self.run(self.plan)
        if self.planned:
            self.pace = (time.monotonic() - started) / self.planned
        assert self.result.decision  # it has the first round's gains, and more
        return self.result.decision

    def decide(self) -> TableResult:
        first = self.result
        stops = add_seeds(first.decision, self.measure, self.fits) if first.decision else {}
        return replace(self.result, stops=stops, first_round=first)
