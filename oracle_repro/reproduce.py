"""Runs a table from start to end. The command line and pytest both come through here."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from oracle_repro.engine.check.checklist import Checklist
from oracle_repro.engine.check.trials import Scope
from oracle_repro.engine.crew.local import Crew
from oracle_repro.engine.crew.starting import crew_for
from oracle_repro.engine.run import Result, run
from oracle_repro.engine.work import Work
from oracle_repro.errors import NothingWorkedError
from oracle_repro.output import runs
from oracle_repro.output.notes import work_done
from oracle_repro.output.pages import Page
from oracle_repro.output.tables import result_page
from oracle_repro.paper.deciding import Rounds
from oracle_repro.paper.definitions import Table, load_table
from oracle_repro.paper.names import PAPER
from oracle_repro.paper.rehearsal import check_table
from oracle_repro.paper.results import TableResult, conclude
from oracle_repro.paper.selection import Options, TablePlan, plan_table
from oracle_repro.progress import Progress, Say, silently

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
    until = time.monotonic() + 3600 * (math.inf if options.hours is None else options.hours)
    if scale == PAPER:
        display.will_load()
        plan, _ = check_table(
            table, scale, options, checklist := Checklist(display.say), Scope(), crew
        )
        checklist.raise_problems(ADVICE)
    else:
        plan = plan_table(table, scale, options, crew=crew)

    def answer(result: Result) -> None:
        first = conclude(plan, result)
        if not runs.has_result(plan):  # a table with more rows is not given up for this one
            runs.note_result(first, plan)
        display.show([*result_page(first), "The baselines, which are not run yet, start now."])

    def another_round(wider: TablePlan) -> Result:
        work.losses.clear()  # it tries those samples again
        return run(wider, work)

    runs.note_start(plan)
    work = Work(display.progress, display.say, display.will_load)
    result = conclude(plan, run(plan, work, answer))
    if options.decide:
        stops = (rounds := Rounds(plan, result, another_round, until, display.say)).decide()
        result = replace(conclude(rounds.plan, rounds.result), stops=stops, first_round=result)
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
