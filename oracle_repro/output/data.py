"""A result as JSON or CSV."""

import csv
import io
from dataclasses import asdict
from typing import Any

from pydantic_core import to_jsonable_python

from oracle_repro.engine.cells import Place
from oracle_repro.engine.forecast import Forecast
from oracle_repro.engine.names import GAIN, LEVEL, RATIO
from oracle_repro.models.traits import MINIATURE_NOTE
from oracle_repro.output.answer import answer
from oracle_repro.output.notes import outcome_of_rounds
from oracle_repro.output.pages import Grid, figure
from oracle_repro.paper.names import MINI, NOT_RUN
from oracle_repro.paper.results import TableResult
from oracle_repro.paper.selection import TablePlan

Records = list[dict[str, Any]]


def about(plan: TablePlan) -> dict[str, Any]:
    note = MINIATURE_NOTE if plan.scale == MINI else None
    return {"table": plan.table.number, "scale": plan.scale, "partial": plan.partial, "note": note}


def share_records(result: TableResult) -> Records:
    measured = ("value", "interval", "corrected", "n", "distinct_prompts", "lost")
    return [
        {"model": share.model, "without": share.without}
        | {name: getattr(share.cell, name) for name in measured}
        | {"verdict": share.verdict, "reason": share.reason}
        for share in result.shares
    ]


def result_json(result: TableResult) -> dict[str, Any]:
    plan, work = result.plan, result.work
    lists = {"cells": LEVEL, "gains": GAIN, "ratios": RATIO}
    printed = plan.table.printed.items()
    return {
        **about(plan),
        "title": plan.table.title,
        "verdict": result.verdict,
        "answer": answer(result),
        "shares": share_records(result),
        "rounds": [
            {
                "model": model,
                "prompts": name,
                "seeds": plan.seeds_on((model, name)),
                "outcome": said,
            }
            for model, said in outcome_of_rounds(result).items()
            for name in plan.protocol.prompts
        ],
        **{
            name: [c.record() for c in result.cells if c.kind == kind]
            for name, kind in lists.items()
        },
        "not_run": [claim._asdict() for claim in result.not_run],
        "left_out": plan.left_out,
        "costs": [asdict(expense) for expense in result.expenses],
        "made": {"latents": work.images, "images": work.images, "scores": work.scores},
        "audits": [asdict(audit) for audit in work.audits],
        "damaged": sorted(map(str, plan.store.damaged)),
        "lost": [asdict(loss) for loss in work.losses],
        "protocol": to_jsonable_python(plan.protocol)
        | {"limit": plan.options.limit, "reading": plan.options.reading},
        "checkpoints": plan.checkpoints(),
        "printed_in_paper": [Place(LEVEL, *key)._asdict() | {"printed": v} for key, v in printed],
        "provenance": result.provenance,
    }


def forecast_json(plan: TablePlan, forecast: Forecast) -> dict[str, Any]:
    return about(plan) | forecast_data(forecast)


def forecast_data(forecast: Forecast) -> dict[str, Any]:
    return {
        "rows": [asdict(row) for row in forecast.rows],
        "downloads": forecast.downloads,
        "damaged": sorted(map(str, forecast.plan.store.damaged)),
        "estimated_seconds": forecast.seconds,
        "answer_seconds": forecast.answer_seconds,
        "store_bytes": forecast.store_bytes,
    }


def cell_records(result: TableResult) -> Records:
    records, runs = [], {(e.model, e.prompts, e.method): e.runs for e in result.expenses}
    shares = (
        x.cell.record() | {"expected": 1, "verdict": x.verdict, "reason": x.reason}
        for x in result.shares
    )
    for fields in (*(cell.record() for cell in result.cells), *shares):
        low, high = fields.pop("interval") or (None, None)
        del fields["extremes"]
        cost = runs.get((fields["model"], fields["prompts"], fields["method"]))
        more = {"low": low, "high": high, "lost": fields.pop("lost"), "runs": cost}
        ends = fields.pop("corrected") or (None, None)
        records.append(
            fields | more | dict(zip(["corrected_low", "corrected_high"], ends, strict=True))
        )
    asked = set(result.plan.protocol.places())
    return records + [x._asdict() | {"verdict": NOT_RUN} for x in result.not_run if x in asked]


def columns_of(records: Records) -> list[str]:
    return list(dict.fromkeys(name for record in records for name in record))


def records_grid(title: str, records: Records, hidden: list[str], labels: int) -> Grid:
    def text(value: Any) -> str:
        return (
            figure(value, ".3f")
            if isinstance(value, float)
            else ""
            if value is None
            else str(value)
        )

    names = [name for name in columns_of(records) if name not in hidden]
    return Grid(title, names, [[text(row.get(name)) for name in names] for row in records], labels)


def of_table(plan: TablePlan, records: Records) -> Records:
    """Each with the table that it is from, as a CSV file has no other place for that."""
    shared = {key: value for key, value in about(plan).items() if key != "note"}
    return [shared | record for record in records]


def as_csv(records: Records) -> str:
    def inert(value: Any) -> Any:
        """A spreadsheet would run a text that starts as a formula does."""
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return "'" + value if is_formula else value

    writer = csv.DictWriter(text := io.StringIO(), columns_of(records))
    writer.writeheader()
    writer.writerows({k: inert(v) for k, v in record.items()} for record in records)
    return text.getvalue()
