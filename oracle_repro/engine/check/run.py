"""The check as a whole: what a run will take, then every part of it, then a forecast for here."""

import warnings
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from oracle_repro.devices import size
from oracle_repro.engine.check.checklist import FAILED, Checklist, Part
from oracle_repro.engine.check.supplies import check_disk, disk_needs, fetch_supplies, reachable
from oracle_repro.engine.check.trials import Scope, Trials
from oracle_repro.engine.crew.desk import Desk
from oracle_repro.engine.experiment import Experiment
from oracle_repro.engine.forecast import Forecast, forecast
from oracle_repro.engine.plan import Plan
from oracle_repro.engine.store import Store
from oracle_repro.engine.supplies import supplies_for, users
from oracle_repro.engine.survey import Gaps, find_gaps, whole_gaps
from oracle_repro.engine.workers import check_writable
from oracle_repro.errors import PromptWarning, require
from oracle_repro.methods.base import Method
from oracle_repro.metrics.random_weights import random_weights
from oracle_repro.precision import exactly


def rough_time(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.1f} hours"


def in_words(ahead: Forecast) -> str:
    is_staged = ahead.plan.experiment.focus is not None
    first = f", with {ahead.plan.first_rows} after {rough_time(ahead.answer_seconds)}"
    return f"about {rough_time(ahead.seconds)}" + first * (
        is_staged and ahead.answer_seconds < ahead.seconds
    )


def check_packages(all_gaps: list[Gaps]) -> None:
    for _, user in users(all_gaps):
        require(user.id if isinstance(user, Method) else user.name, user.packages)


def try_parts(
    plan: Plan,
    tried: list[Gaps],
    checklist: Checklist,
    scope: Scope,
    needs: list[tuple[Path, float]],
    has_device: bool,
) -> Trials:
    """`needs` is the room on disk that the run takes beside its downloads."""
    checklist.attempt("packages", partial(check_packages, tried))
    supplies = {} if scope.random_weights else supplies_for(tried)
    offered = {name: supplies[name] for name in reachable(checklist, supplies)}
    checklist.attempt("disk", partial(check_disk, [*needs, *disk_needs(supplies)]))
    absent = supplies.keys() - fetch_supplies(checklist, offered, download=not checklist.problems)

    trials = Trials(plan, checklist, scope)
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore", category=PromptWarning))
        stack.enter_context(exactly(plan.device))
        if scope.random_weights:
            stack.enter_context(random_weights(plan.device))
        if has_device:
            trials.run(tried, absent)
    return trials


def try_on_worker(
    desk: Desk, experiment: Experiment, passable: tuple[type[Exception], ...], scope: Scope
) -> tuple[list[str], list[Part]]:
    desk.clear()
    with TemporaryDirectory() as empty:
        plan, lines = Plan(experiment, desk.device, Store(Path(empty))), list[str]()
        checklist = Checklist(lines.append, passable)
        try_parts(plan, whole_gaps(plan), checklist, scope, [], has_device=True)
    return lines, checklist.parts


def check_plan(plan: Plan, checklist: Checklist, scope: Scope, has_device: bool) -> Forecast | None:
    """It writes nothing in the store, and the caller raises the checklist's problems. Returns a
    forecast from the times on this machine, unless a part failed or a cluster does the work."""
    gaps, say, store = find_gaps(plan), checklist.say, plan.store
    ahead, tried = forecast(plan, gaps), whole_gaps(plan) if scope.everything else gaps
    download = size(1e6 * sum(ahead.downloads.values()))
    if not ahead.untimed:
        say(f"By a rough count of network passes, the run takes {ahead.machine} {in_words(ahead)}.")
    say(f"It downloads {download}, and adds about {size(ahead.store_bytes)} to the store.")

    if any(each.images or any(each.scores.values()) for each in gaps):
        checklist.attempt("store", partial(check_writable, store))
    needs: list[tuple[Path, float]] = [(store.root, ahead.store_bytes)]
    if plan.crew.is_remote:
        checklist.attempt("disk", partial(check_disk, needs))
        has_work = any(each.has_work for each in tried)
        is_large = any(arm.listing.megabytes for arm in plan.arms)
        if has_work and plan.crew.device.type == "cpu" and plan.crew.chose_device and is_large:
            advice = "give the workers GPUs, or insist with the device cpu"
            checklist.add("device", FAILED, f"The first worker has no GPU; {advice}.")
        elif has_work:
            say("One worker now fetches and tries every part…")
            lines, parts = plan.crew.call(try_on_worker, plan.experiment, checklist.passable, scope)
            checklist.parts += parts
            for line in lines:
                say(line)
        return None
    trials = try_parts(plan, tried, checklist, scope, needs, has_device)
    if checklist.problems:
        return None

    pairs = zip(ahead.rows, gaps, strict=True)
    here = replace(ahead, rows=[replace(row, seconds=trials.seconds(row, x)) for row, x in pairs])
    scaled = "to the whole budgets" + " and, roughly, to the full image size" * trials.reduced
    say(f"On this machine it takes {in_words(here)}. That is the times above, scaled {scaled}.")
    if scope.random_weights:
        say("The weights were random, so this shows only that the code runs. Nothing was stored.")
    return here
