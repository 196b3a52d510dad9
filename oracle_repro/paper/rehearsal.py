"""What can be done for a table short of running it: a dry run, its downloads, and the check."""

from dataclasses import replace
from functools import partial

import torch

from oracle_repro.devices import free_bytes, size
from oracle_repro.engine.check.checklist import Checklist
from oracle_repro.engine.check.run import check_plan
from oracle_repro.engine.check.supplies import fetch_plan, prompts_or_blanks
from oracle_repro.engine.check.trials import Scope
from oracle_repro.engine.crew.local import Crew
from oracle_repro.engine.forecast import Forecast, PromptsAhead, forecast
from oracle_repro.engine.provenance import environment
from oracle_repro.engine.survey import find_gaps
from oracle_repro.errors import InputError
from oracle_repro.models.catalogue import MODELS, find_model
from oracle_repro.paper.deciding import time_allowed
from oracle_repro.paper.definitions import Table
from oracle_repro.paper.selection import Options, TablePlan, caller_device, plan_table, select

CPU = torch.device("cpu")


def notes_ahead(plan: TablePlan) -> list[str]:
    """What a user should know of a run before it starts."""
    return [*plan.fitted_budgets, *plan.subsets, *time_allowed(plan)]


def dry_run(table: Table, scale: str, options: Options) -> tuple[TablePlan, Forecast]:
    plan = plan_table(table, scale, options, CPU, prompts := PromptsAhead(options.read))
    return plan, prompts.added_to(forecast(plan, find_gaps(plan)))


def fetch_table(table: Table, scale: str, options: Options, checklist: Checklist) -> None:
    read = partial(prompts_or_blanks, checklist, options.read)
    fetch_plan(plan_table(table, scale, options, CPU, read), checklist)


def check_table(
    table: Table,
    scale: str,
    options: Options,
    checklist: Checklist,
    scope: Scope,
    crew: Crew | None = None,
) -> tuple[TablePlan, Forecast | None]:
    models = select(table, scale, options).models  # which refuses a mistyped option at once
    devices = []

    def find_device() -> str:
        devices.append(device := caller_device(scale, options, crew))
        return f"{environment(device)['hardware']}, with {size(free_bytes(device))} free"

    has_device = checklist.attempt("device", find_device)
    try:
        for name in (name for name in models if find_model(name) != MODELS[name]):
            checklist.say(f"Hashing your copy of {name}, which names its results…")
        read = partial(prompts_or_blanks, checklist, options.read)
        plan = plan_table(table, scale, options, [*devices, CPU][0], read, crew)
        for note in (*notes_ahead(plan), *plan.left_out):
            checklist.say(note)
        scope = replace(scope, keeps_dtype=bool(options.dtype))
        return plan, check_plan(plan, checklist, scope, has_device)
    except (InputError, OSError):
        checklist.raise_problems()  # the first cause is among these, if there are any
        raise
