"""Runs a table's rounds, within their time."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from oracle_repro.engine.forecast import pending
from oracle_repro.engine.survey import Gaps, gaps_of
from oracle_repro.paper.decision import Decision
from oracle_repro.paper.names import PAPER, VERDICT
from oracle_repro.paper.results import TableResult
from oracle_repro.paper.rounds import Multiples, add_seeds
from oracle_repro.paper.rules import is_by_image
from oracle_repro.paper.selection import TablePlan
from oracle_repro.progress import Say

USUAL_HOURS = 12  # of drawing Gaussian noise and Oracle, in all rounds together
FEW_LOST = 0.05  # of a round's samples, which a finished round may lack


def time_allowed(plan: TablePlan) -> list[str]:
    """What a run says of its rounds before it starts."""
    asked = [x for x in plan.protocol.places() if plan.table.role(plan.scale, x) == VERDICT]
    can_help = plan.scale == PAPER and asked and all(map(is_by_image, asked))
    if not (plan.adds_seeds and can_help) or (hours := plan.options.hours) == 0:
        return []
    if hours is not None:
        limit = f"in any rounds that would end within {hours:g} h of the start"
    elif plan.options.decide:
        limit = "with no limit on the time"
    else:
        limit = f"if they can all be drawn in {USUAL_HOURS} hours, the first seeds included"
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
        options, each = self.plan.options, {}
        for arm, spent in zip(self.result.arms, self.result.expenses, strict=True):
            # An old store has no times, so the forecast stands in.
            each[arm.name] = spent.total_seconds or pending(Gaps(arm, 1, Counter())).seconds
        arms = self.plan.with_seeds(multiples).stages[0]
        lacking = {arm.name: gaps_of(arm).images for arm in arms}
        self.planned = sum(count * each[name] for name, count in lacking.items())
        added = sum(arm.size for arm in arms) - sum(arm.size for arm in self.plan.stages[0])
        failed = sum(loss.metric is None for loss in self.result.work.losses)
        if sum(lacking.values()) <= failed + FEW_LOST * added:
            return True  # an earlier run made this round, so a rerun gets as far
        if options.hours is None and not options.decide:
            # Stored samples count too, or every export of an undecided table would draw again.
            return sum(arm.size * each[arm.name] for arm in arms) <= 3600 * USUAL_HOURS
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
