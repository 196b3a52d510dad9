"""A finished comparison as plain values, which need no code to be read again."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby, islice
from typing import Any

from oracle_repro.comparing.planning import ComparisonPlan
from oracle_repro.engine.cells import Cell, cell_or_loss, columns_of
from oracle_repro.engine.gathering import Expense
from oracle_repro.engine.names import ANGLE, GAIN, LEVEL, NORM
from oracle_repro.engine.plan import Arm
from oracle_repro.engine.run import Result
from oracle_repro.engine.store.files import Record
from oracle_repro.engine.summaries import Summaries
from oracle_repro.methods.base import as_plain
from oracle_repro.methods.budget import IN_RUNS, spends
from oracle_repro.methods.function import EFFORTS
from oracle_repro.methods.gaussian import Gaussian
from oracle_repro.methods.gaussianity import LEVEL as TEST_LEVEL
from oracle_repro.methods.gaussianity import gaussianity
from oracle_repro.methods.registry import METHODS, find_method
from oracle_repro.metrics.accuracy import Accuracy
from oracle_repro.metrics.diversity import DIVERSITY
from oracle_repro.models.traits import MINIATURE_NOTE
from oracle_repro.output.data import Records
from oracle_repro.output.notes import mishaps_of_rows
from oracle_repro.output.samples import sample_records

MOST_TESTED = 1000  # of a row's noises, each of which must be read from the disk


def plain(value: Any) -> Any:
    """Infinity, which a setting may be and JSON may not, becomes a text."""
    return json.loads(json.dumps(value), parse_constant=str)


def place(plan: ComparisonPlan, model: str, prompts: str, label: str) -> Record:
    """The columns with which every record begins."""
    entry, of_model = plan.entries[label], plan.variants[model].sweep
    return {
        "model": model,
        "prompts": prompts,
        "method": entry.method,
        "label": label,
        "budget": entry.budget,
        "sweep": plain(as_plain(entry.sweep if of_model is None else of_model, [])),
        "control": entry.is_control,
    }


def cell_record(plan: ComparisonPlan, cell: Cell, against: str | None = None) -> Record:
    (low, high), where = cell.interval or (None, None), place(plan, *cell.place[1:4])
    record = where | {"metric": cell.metric, "value": cell.value, "low": low, "high": high}
    if cell.kind == GAIN:
        record["against"] = against or plan.experiment.reference_of(cell.method)
    rest = {k: v for k, v in cell.record().items() if k not in (*record, "extremes", "seed_share")}
    return record | rest


def against_controls(plan: ComparisonPlan) -> Iterator[Record]:
    metrics = {name: plan.metric(name) for name in plan.metrics}
    for _, group in groupby(plan.arms, key=lambda arm: arm.name[:2]):
        rows = {arm.row: (arm, columns_of(arm, metrics, Summaries(arm.plan))) for arm in group}
        for label, (arm, own) in rows.items():
            for control in (x for x in plan.controls.get((arm.model, label), ()) if x in rows):
                for name in (x for x in plan.asked if x in own and x in rows[control][1]):
                    if cell := cell_or_loss(own[name], rows[control][1][name], GAIN, {}):
                        kind = {"control_method": rows[control][0].method.id}
                        yield cell_record(plan, cell, control) | kind


def budget_note(plan: ComparisonPlan, arm: Arm, runs: float | None) -> str | None:
    """Why a row does not spend its budget, if it does not."""
    entry, effort, budgets = plan.entries[arm.row], arm.method.effort, plan.request.budget
    if not (budgets and runs) or entry.is_control or type(arm.method) is Gaussian:
        return None
    if any(spends(runs, budget) for budget in ([entry.budget] if entry.budget else budgets)):
        return None
    if effort is None:
        why = (
            f"no setting is named as an effort ({', '.join(EFFORTS)})"
            if arm.recipe
            else "there is no effort to set"
        )
    elif not entry.budget:
        why = f"you set {effort}"
    elif arm.model not in entry.row.fitted:
        why = f"the cost was not found to grow with {effort}"
    elif effort == IN_RUNS:
        why = f"its work comes in whole steps, which reach {runs:.2f} runs"
    else:
        why = f"{effort}={getattr(arm.method, effort)} comes nearest, at {runs:.2f} runs"
    return f"cannot use the budget, since {why}."


def cost_record(plan: ComparisonPlan, arm: Arm, spent: Expense) -> Record:
    record = place(plan, *arm.name) | {"runs": spent.runs, "total_seconds": spent.total_seconds}
    record["fitted"] = plan.entries[arm.row].row.fitted.get(arm.model, {})
    record |= {"budget_note": budget_note(plan, arm, spent.runs), "frontier": False}
    rest = {name: value for name, value in asdict(spent).items() if name not in record}
    entry = plan.entries[arm.row]
    told = find_method(entry.method)[1] if entry.method in METHODS else {}  # by a variant's name
    given = {k: as_plain(v, []) for k, v in entry.row.settings.items() if k not in told}
    about = {"id": arm.method.id, "effort": arm.method.effort, "given": given}
    return record | about | {"settings": arm.method.settings()} | rest


def frontier(points: list[tuple[float, float]]) -> list[bool]:
    """Of costs and qualities: those that no other beats in one and matches in the other."""
    return [
        not any(x <= cost and y >= quality and (x, y) != (cost, quality) for x, y in points)
        for cost, quality in points
    ]


def mark_frontier(costs: Records, cells: Records, lead: str, sign: int) -> None:
    levels = {
        (c["model"], c["prompts"], c["label"]): c["value"] for c in cells if c["metric"] == lead
    }
    for where, group in groupby(costs, key=lambda cost: (cost["model"], cost["prompts"])):
        known = [c for c in group if c["runs"] and (*where, c["label"]) in levels]
        marks = frontier([(c["runs"], sign * levels[*where, c["label"]]) for c in known])
        for cost, mark in zip(known, marks, strict=True):
            cost["frontier"] = mark


def noise_record(plan: ComparisonPlan, arm: Arm, levels: dict[Any, float]) -> Record:
    record = place(plan, *arm.name)
    record |= {name: levels.get((*arm.name, name)) for name in (NORM, ANGLE, DIVERSITY)}
    tested = gaussianity(sample.noise() for sample in islice(arm.stored(), MOST_TESTED))
    return record | {
        "looks_gaussian": tested.p >= TEST_LEVEL,
        "p": tested.p,
        "statistic": tested.statistic,
    }


def about_metrics(plan: ComparisonPlan) -> Record:
    return {
        name: {
            "label": metric.label,
            "unit": metric.unit,
            "higher_is_better": metric.higher_is_better,
            "is_accuracy": isinstance(metric, Accuracy),
        }
        for name, metric in plan.idle_metrics.items()
        if name in plan.metrics
    }


def group_record(plan: ComparisonPlan, arm: Arm) -> Record:
    variant = plan.variants[arm.model]
    record = {"model": arm.model, "name": variant.name, "prompts": arm.prompt_set}
    return record | {"count": len(arm.prompts), "seeds": arm.seeds} | arm.setup.given()


def comparison_data(plan: ComparisonPlan, result: Result) -> Record:
    work, lead = result.work, plan.asked[0]
    cells = [cell_record(plan, cell) for cell in result.cells if cell.kind == LEVEL]
    costs = [cost_record(plan, *pair) for pair in zip(plan.arms, result.expenses, strict=True)]
    mark_frontier(costs, cells, lead, -1 if plan.metric(lead).higher_is_better is False else 1)
    levels = {cell.place[1:]: cell.value for cell in result.cells if cell.kind == LEVEL}
    groups = {arm.name[:2]: group_record(plan, arm) for arm in plan.arms}
    lost = [asdict(x) | place(plan, x.model, x.prompts, x.method) for x in work.losses]
    data: Record = plain(
        {
            "against": plan.references[0].method
            if plan.references[1:]
            else plan.experiment.reference,
            "references": [entry.row.label for entry in plan.references],
            "lead": lead,
            "budgets": plan.request.budget,
            "swept": plan.request.swept or None,
            "note": MINIATURE_NOTE if any(arm.traits.miniature for arm in plan.arms) else None,
            "groups": list(groups.values()),
            "metrics": about_metrics(plan),
            "cells": cells,
            "gains": [cell_record(plan, cell) for cell in result.cells if cell.kind == GAIN],
            "costs": costs,
            "controls": list(against_controls(plan)),
            "noise": [noise_record(plan, arm, levels) for arm in plan.arms if arm.stored()],
            "left_out": list(dict.fromkeys(plan.left_out)),
            "mishaps": list(mishaps_of_rows(result)),
            "lost": lost,
            "made": {"images": work.images, "scores": work.scores},
            "audits": [asdict(audit) for audit in work.audits],
            "damaged": sorted(map(str, plan.store.damaged)),
            "checkpoints": plan.checkpoints(),
            "provenance": result.provenance,
        }
    )
    return data


def comparison_samples(plan: ComparisonPlan, result: Result) -> Records:
    return [
        (where := place(plan, *arm.name)) | record | where
        for arm in result.arms
        for record in sample_records(arm)
    ]
