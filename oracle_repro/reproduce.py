"""Runs a table from start to end. The command line and pytest both come through here."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from oracle_repro.engine.check.checklist import Checklist
from oracle_repro.engine.check.trials import Scope
from oracle_repro.engine.crew.local import Crew
from oracle_repro.engine.crew.starting import crew_for
from oracle_repro.engine.forecast import pending
from oracle_repro.engine.run import Result, run
from oracle_repro.engine.survey import gaps_of
from oracle_repro.engine.work import Work
from oracle_repro.errors import NothingWorkedError
from oracle_repro.output import runs
from oracle_repro.output.notes import work_done
from oracle_repro.output.pages import Page
from oracle_repro.output.tables import result_page
from oracle_repro.paper.deciding import Rounds
from oracle_repro.paper.definitions import Table, load_table
from oracle_repro.paper.names import ORACLE, PAPER
from oracle_repro.paper.rehearsal import check_table
from oracle_repro.paper.results import TableResult, conclude
from oracle_repro.paper.selection import Options, TablePlan, plan_table
from oracle_repro.progress import Progress, Say, silently

LONG_WAIT = 300  # seconds of baselines, by the forecast, before which the answer is shown
ADVICE = (
    "No image was made. --model, --method and --metric can leave out a part that cannot run here."
)


@dataclass(frozen=True)
class Display:
    """Where a run shows what happens on its way. By default, nowhere."""

    say: Say = lambda line: None
    show: Callable[[Page], object] = lambda page: None
    progress: Progress = silently
    will_load: Callable[[], object] = lambda: None


def run_table(
    number: int, scale: str, options: Options, display: Display | None = None
) -> TableResult:
    """Measure a table at the scale "paper" or "mini", making only what the store lacks."""
    table, display = load_table(number), display or Display()
    with crew_for(options.cluster, options.workers, options.device, display.say) as crew:
        return measure(table, scale, options, display, crew)


def measure(
    table: Table, scale: str, options: Options, display: Display, crew: Crew | None
) -> TableResult:
    started = time.monotonic()
    if scale == PAPER:
        display.will_load()
        plan, _ = check_table(
            table, scale, options, checklist := Checklist(display.say), Scope(), crew
        )
        checklist.raise_problems(ADVICE)
    else:
        plan = plan_table(table, scale, options, crew=crew)

    runs.note_start(plan)
    work = Work(display.progress, display.say, display.will_load)
    is_long = sum(pending(gaps_of(arm)).seconds for arm in plan.stages[1]) > LONG_WAIT
    shows_early = is_long and ORACLE in plan.protocol.rows
    first_only = shows_early or (plan.adds_seeds and scale == PAPER)

    def measured(wider: TablePlan, first_only: bool) -> TableResult:
        work.forget_losses(wider.metrics)
        return conclude(wider, run(wider, work, first_only))

    def keep(so_far: TableResult) -> None:
        if not runs.has_whole_result(plan):  # a finished table is not given up for a part
            runs.note_result(so_far, plan)

    def another_round(wider: TablePlan) -> TableResult:
        keep(rounds.result)
        return measured(wider, first_only)

    result = measured(plan, first_only)
    rounds = Rounds(result, plan, another_round, started, display.say)
    if plan.adds_seeds:
        result = rounds.decide()
    if len(result.arms) < len(plan.arms):
        keep(result)
        if shows_early:
            display.show([*result_page(result), "The baselines, which are not run yet, start now."])
        whole = measured(rounds.plan, first_only=False)
        result = replace(whole, stops=result.stops, first_round=result.first_round)
    for line in work_done(result):
        display.say(line)
    runs.note_result(result, plan)
    return result


def check_complete(result: Result) -> None:
    """A table is printed whatever it lacks, but a run that lost a whole row must not end well."""
    names = [
        f"the {f'{metric} scores' if metric else 'images'} of {arm.row} on {arm.model}"
        for arm, metric in result.broken
    ]
    if names := list(dict.fromkeys(names)):
        more = [f"and {len(names) - 3} more"] * (len(names) > 3)
        raise NothingWorkedError(f"These failed throughout: {'; '.join(names[:3] + more)}.")
