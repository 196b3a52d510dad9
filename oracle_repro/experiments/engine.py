"""Runs a table. The command line and pytest both come through here."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch

from oracle_repro.errors import InputError, NonFiniteGradientError
from oracle_repro.experiments.cells import Cell, Expense, make_cells
from oracle_repro.experiments.definitions import MINI, PAPER, Claim, Table, load_table
from oracle_repro.experiments.generation import generate
from oracle_repro.experiments.measuring import measure
from oracle_repro.experiments.plan import Options, Plan, make_plan, select
from oracle_repro.experiments.store import Store
from oracle_repro.experiments.survey import fetch_everything, find_gaps
from oracle_repro.experiments.verdicts import load_stored, stored_path, with_verdict
from oracle_repro.experiments.workers import (
    Progress,
    check_writable,
    is_first_worker,
    silently,
    worker_device,
)
from oracle_repro.prompts.registry import load_prompts
from oracle_repro.writing import replacing


@dataclass(frozen=True)
class Work:
    """What the store lacked when a run began, of how many."""

    latents: tuple[int, int]
    images: tuple[int, int]
    scores: tuple[int, int]
    damaged: list[Path]


@dataclass(frozen=True)
class Result:
    plan: Plan
    work: Work
    cells: list[Cell]
    expenses: list[Expense]

    @property
    def provenance(self) -> list[dict[str, str]]:
        """Of the stored latents, which other machines may have made."""
        origins = [origin for expense in self.expenses for origin in expense.provenance]
        return [origin for i, origin in enumerate(origins) if origin not in origins[:i]]

    @property
    def claims(self) -> list[Cell]:
        """The cells that the table is checked for."""
        checked = set(self.plan.table.claims(self.plan.scale))
        return [cell for cell in self.cells if cell.claim in checked]

    @property
    def not_run(self) -> list[Claim]:
        measured = {cell.claim for cell in self.cells}
        return [claim for claim in self.plan.table.claims(self.plan.scale) if claim not in measured]


def table_device(scale: str, name: str | None, instead: str = "pass --mini") -> torch.device:
    device = worker_device(name)
    if scale == PAPER and device.type == "cpu" and name is None:
        raise InputError(f"There is no GPU here, and the paper's models need one; {instead}.")
    return device


def plan_table(table: Table, scale: str, options: Options) -> Plan:
    names = select(table, scale, options).prompts
    device = table_device(scale, options.device)
    return make_plan(table, scale, options, device, {name: load_prompts(name) for name in names})


def fill_store(plan: Plan, progress: Progress = silently) -> Work:
    """Generate first and score after, so that a model and a scorer never share the memory."""
    store = Store(plan.options.store)
    gaps = find_gaps(plan, store)
    if any(each.batches for each in gaps):
        check_writable(store)
    named = [line.method.checkpoints() for line in plan.lines]
    fetch_everything(plan, gaps)
    if named != [line.method.checkpoints() for line in plan.lines]:  # a hash was not known before
        gaps = find_gaps(plan, store)
    failures = generate(plan, store, gaps, progress)
    measure(plan, store, gaps, progress)
    # Rank 0 tries those batches too. Were another to stop with an error, torchrun would end all.
    if failures and is_first_worker():
        advice = "All else is stored; --method can leave such a row out. These could not be made:"
        raise NonFiniteGradientError("\n".join([advice, *failures[:10]]))
    samples = sum(line.size for line in plan.lines)
    scores = sum(line.size * len(line.metrics) for line in plan.lines)
    return Work(
        latents=(sum(each.missing["latents"] for each in gaps), samples),
        images=(sum(each.missing["images"] for each in gaps), samples),
        scores=(sum(each.missing[m] for each in gaps for m in each.line.metrics), scores),
        damaged=sorted(store.damaged),
    )


def conclude(plan: Plan, work: Work) -> Result:
    cells, expenses = make_cells(plan, Store(plan.options.store))
    stored = load_stored(plan.table.number) if plan.scale == MINI else {}
    return Result(plan, work, [with_verdict(plan, c, stored, expenses) for c in cells], expenses)


def run_table(number: int, scale: str, options: Options, progress: Progress = silently) -> Result:
    """Measure a table at the scale "paper" or "mini", making only what the store lacks."""
    plan = plan_table(load_table(number), scale, options)
    return conclude(plan, fill_store(plan, progress))


def record(result: Result) -> None:
    """Make a whole miniature run the one that later runs are checked against."""
    plan = result.plan
    if plan.scale != MINI or plan.partial or plan.protocol.seeds != plan.own.seeds:
        raise InputError("Only a miniature table's own protocol can be recorded.")
    lines = []
    for cell in result.claims:
        ends = [round(end, 6) for end in cell.interval or ()]
        fields = {"value": round(cell.value, 6), "interval": ends, "n": cell.n}
        lines.append(f' "{cell.claim}": {json.dumps(fields)}')
    # One claim a line, so that a change shows well in a diff.
    claims = ",\n".join(lines)
    text = f'{{"provenance": {json.dumps(result.provenance)}, "claims": {{\n{claims}\n}}}}'
    with replacing(stored_path(plan.table.number)) as file:
        file.write(text.encode() + b"\n")
