"""Fills the template. Jinja escapes every text, so a prompt stays text."""

from collections import Counter
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from oracle_repro import __version__
from oracle_repro.engine.columns import GAIN
from oracle_repro.engine.experiment import OVERALL
from oracle_repro.engine.store import Store
from oracle_repro.engine.store.files import Record
from oracle_repro.errors import InputError
from oracle_repro.fingerprint import fingerprint
from oracle_repro.models.traits import MINIATURE_NOTE
from oracle_repro.output.pages import LABELS, Grid
from oracle_repro.output.report.gallery import card, look_through
from oracle_repro.output.runs import read_runs
from oracle_repro.paper.definitions import ORACLE, PAPER, Table, load_table, table_numbers
from oracle_repro.paper.rules import (
    INCONCLUSIVE,
    NOT_COMPARABLE,
    NOT_REPRODUCED,
    NOT_RUN,
    REPRODUCED,
)

VERDICTS = (REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE, NOT_COMPARABLE, NOT_RUN)


def printed_grid(table: Table) -> Grid:
    columns = list(dict.fromkeys(key[3] for key in table.printed))
    labels, rows = table.protocols[PAPER].rows, []
    for model, prompts, method in dict.fromkeys(key[:3] for key in table.printed):
        values = [table.printed.get((model, prompts, method, column)) for column in columns]
        forms = [".4f" if column in table.last_digit else ".2f" for column in columns]
        texts = [
            "" if v is None else format(v, form) for v, form in zip(values, forms, strict=True)
        ]
        rows.append([model, prompts, labels[method].label, *texts])
    header = ["Model", "Prompts", "Method", *(LABELS[column] for column in columns)]
    return Grid(f"As printed in the paper; not measured here. {table.note}", header, rows, labels=3)


def headline(run: Record) -> list[str]:
    """Oracle's gain in the table's first metric, for each model and prompt set."""
    gains = [c for c in run["cells"] if (c["kind"], c["method"]) == (GAIN, ORACLE)]
    lead = (
        OVERALL
        if any(c["metric"] == OVERALL for c in gains)
        else next((c["metric"] for c in gains), "")
    )
    lines = []
    for cell in (cell for cell in gains if cell["metric"] == lead):
        ends = "{:+.2f} to {:+.2f}".format(*cell["interval"]) if cell["interval"] else "no interval"
        lines.append(
            f"{cell['model']} on {cell['prompts']}, {LABELS.get(str(lead), lead)}: "
            f"{cell['value']:+.2f} ({ends}, n = {cell['n']:,}), {cell['finding']}"
        )
    return lines


def summarise(run: Record) -> Record:
    if "cells" not in run:
        return run | {"finished": False, "other_code": False}
    tally = Counter(cell["verdict"] for cell in run["cells"] if cell["is_claim"])
    tally[NOT_RUN] = run["not_run"]
    return run | {
        "finished": True,
        "other_code": run.get("code") != fingerprint(),
        "tally": [tally[v] for v in VERDICTS],
        "headline": headline(run),
    }


def render(root: Path, most_pairs: int) -> str:
    store = Store(root)
    runs, contents = [summarise(run) for run in read_runs(store)], look_through(store)
    if not runs and not contents.samples:
        raise InputError(f"The store {root} holds no results; run `oracle-repro table` first.")
    tables: list[dict[str, Any]] = [
        {
            "number": table.number,
            "title": table.title,
            "printed": asdict(printed_grid(table)),
            "runs": [run for run in runs if run["key"]["table"] == table.number],
        }
        for table in map(load_table, table_numbers())
    ]
    cards = list(islice(filter(None, (card(store, pair) for pair in contents.pairs)), most_pairs))
    checkpoints = {
        (m, name)
        for run in runs
        for m, names in run.get("checkpoints", {}).items()
        for name in names
    }
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(
        Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    )
    return template.render(
        tables=tables,
        verdicts=VERDICTS,
        decides=any(sum(r.get("tally", ())[:2]) for r in runs if r["key"]["scale"] == PAPER),
        has_miniature=any(model.startswith("mini-") for model, *_ in contents.origins),
        miniature_note=MINIATURE_NOTE,
        cards=cards,
        contents=contents,
        checkpoints=sorted(checkpoints),
        damaged=sorted(str(path.relative_to(store.root)) for path in store.damaged),
        version=__version__,
    )
