"""Each run's own summary in the store, from which a report needs no model and no prompt file."""

from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime

from oracle_repro.engine.gathering import scored_samples
from oracle_repro.engine.store import Store
from oracle_repro.engine.store.files import Record, key_of
from oracle_repro.errors import ReadOnlyStoreError
from oracle_repro.fingerprint import fingerprint
from oracle_repro.output.answer import answer, lead_column
from oracle_repro.output.data import share_records
from oracle_repro.output.legend import legend_of
from oracle_repro.output.samples import values_of
from oracle_repro.output.stored import IMAGE_SCORES, findings, read_runs
from oracle_repro.output.tables import result_page
from oracle_repro.output.wording import heading
from oracle_repro.paper.results import TableResult
from oracle_repro.paper.selection import TablePlan


def run_fields(plan: TablePlan) -> Record:
    protocol, sets = plan.protocol, plan.experiment.prompts.values()
    # Without checkpoints, of which one is known only once it has been downloaded.
    rows = [arm.fields | {"checkpoints": None} for arm in plan.arms]
    return {
        "table": plan.table.number,
        "scale": plan.scale,
        "models": {name: setup.dtype for name, setup in protocol.models.items()},
        "made_by": key_of(rows),
        "prompts": key_of([[[prompt.text, prompt.spec] for prompt in each] for each in sets]),
        "methods": list(protocol.rows),
        "metrics": plan.metrics,
        "reading": plan.options.reading,
        "images": sum(arm.size for arm in plan.arms),
        "seeds": protocol.seeds,
    } | ({"decide": True} if plan.options.decide else {})


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def write(store: Store, fields: Record, about: Record, kind: str = "runs") -> None:
    with suppress(ReadOnlyStoreError):  # such a store may still hold the whole table
        store.write_note(kind, fields, about)


def note_start(plan: TablePlan) -> None:
    """So that a run which is stopped shows as unfinished."""
    store, fields = Store(plan.store.root), run_fields(plan)
    if not any(run["key"] == fields for run in store.notes("runs")):  # a newer format stops it here
        write(store, fields, {"heading": heading(plan), "date": now()})


def has_whole_result(plan: TablePlan) -> bool:
    """Whether the store's summary of this run has all its rows."""
    cells = (plan.store.note("runs", run_fields(plan)) or {}).get("cells", ())
    return {cell["method"] for cell in cells} >= {arm.row for arm in plan.arms}


def image_scores(result: TableResult) -> Record:
    """Of Gaussian noise and Oracle, by each image's id, as this run was served them."""
    found = {}
    for arm in (arm for arm in result.arms if arm.comes_first):
        for _, _, stored, scores in scored_samples(arm):
            values = values_of(arm, scores)
            found[stored.id] = {name: values[name] for name in arm.metrics if name in values}
    return {"scores": found}


def note_result(result: TableResult, whole: TablePlan) -> None:
    """Under the key of the `whole` plan, of which the result may have only the first rows."""
    plan, store = result.plan, Store(whole.store.root)
    checked = {cell.place for cell in result.claims}
    run = {
        "key": (fields := run_fields(whole)),
        "heading": heading(plan),
        "code": fingerprint(),
        "page": [x if isinstance(x, str) else asdict(x) for x in result_page(result, True)[1:]],
        "answer": answer(result),
        "verdict": result.verdict,
        "shares": share_records(result),
        "lead": lead_column(result),
        "images": sum(arm.size for arm in result.arms),
        "cells": [cell.record() | {"is_claim": cell.place in checked} for cell in result.cells],
        "not_run": len(result.not_run),
        "checkpoints": plan.checkpoints(),
        "legend": legend_of(plan.table, plan.scale),
    }
    # A run is dated by when its numbers were first measured, so an export changes nothing.
    dates = [each["date"] for each in read_runs(store) if findings(each) == findings(run)]
    run["date"], before = min(dates, default=now()), store.note("runs", fields) or {}
    if "cells" in before and findings(before) != findings(run):
        write(store, fields | {"replaced": findings(before)}, before)
    if key_of({name: before.get(name) for name in run}) != key_of(run):
        write(store, fields, run)
        write(store, fields, image_scores(result), IMAGE_SCORES)
