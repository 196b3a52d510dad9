"""A result for people, in the terminal, and for programs, as JSON."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table as Grid
from rich.text import Text

from oracle_repro.backbones.models import MINIATURE_NOTE
from oracle_repro.experiments.cells import GAIN, LEVEL, Cell
from oracle_repro.experiments.definitions import GAUSSIAN, OBJECTIVE_GAIN, OVERALL
from oracle_repro.experiments.engine import Result
from oracle_repro.experiments.verdicts import NOT_REPRODUCED, finding


def as_json(result: Result) -> dict[str, Any]:
    return {
        "table": result.table.number,
        "title": result.table.title,
        "scale": result.scale,
        "note": MINIATURE_NOTE if result.scale == "mini" else None,
        "partial": result.partial,
        "protocol": asdict(result.protocol),
        "cells": [asdict(cell) for cell in result.cells if cell.kind == LEVEL],
        "gains": [asdict(c) | {"finding": finding(c)} for c in result.cells if c.kind == GAIN],
        "printed_in_paper": result.table.printed,
        "provenance": result.provenance,
    }


def interval_text(cell: Cell) -> str:
    return "none" if cell.interval is None else "{:+.1f} to {:+.1f}".format(*cell.interval)


def describe(cell: Cell) -> str:
    """A claim in one line, with all that is needed to judge a failure."""
    return (
        f"{cell.key} on {cell.model}: {cell.verdict} ({cell.reason}); expected {cell.expected} "
        f"± {cell.tolerance}, measured {cell.value:.2f}, 95% interval {interval_text(cell)}, "
        f"n = {cell.n}"
    )


def method_grid(result: Result, method: str) -> Grid:
    cells = {(cell.kind, cell.method, cell.metric): cell for cell in result.cells}
    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    grid.add_column("Category")
    for heading in ("Pairs", "Gaussian", method.capitalize(), "Gain", "95% interval", "Finding"):
        grid.add_column(heading, justify="right", overflow="fold")
    for metric, label in result.table.labels.items():
        if (gain := cells.get((GAIN, method, metric))) is None:
            grid.add_row(label, "0", "", "", "", "", "not run")
            continue
        levels = [f"{cells[LEVEL, name, metric].value:.1f}" for name in (GAUSSIAN, method)]
        numbers = [str(gain.n), *levels, f"{gain.value:+.1f}", interval_text(gain)]
        grid.add_row(label, *numbers, finding(gain), style="bold" if metric == OVERALL else None)
    return grid


def method_notes(result: Result, method: str) -> list[str]:
    objective = next(c for c in result.cells if (c.method, c.metric) == (method, OBJECTIVE_GAIN))
    changes = [pair.scores[method] - pair.scores[GAUSSIAN] for pair in result.pairs]
    better, worse = sum(change > 0 for change in changes), sum(change < 0 for change in changes)
    before, after = (result.table.printed[name][OVERALL] for name in (GAUSSIAN, method))
    return [
        f"{method.capitalize()} changed its own objective by {objective.value:+.1f}%. "
        f"It made {better} images right and {worse} wrong.",
        f"The paper prints {before} and {after} overall ({after - before:+.2f}) for "
        f"{result.table.protocols['paper'].model}; that is not measured here.",
    ]


def as_terminal(result: Result) -> Group:
    protocol = result.protocol
    prompts = len(result.pairs) // protocol.seeds
    title = f"Table {result.table.number}: {result.table.title}"
    parts: list[Text | Grid] = [
        Text(title + (", in miniature" if result.scale == "mini" else ""), style="bold"),
        Text(
            f"{protocol.model}, {prompts} prompts × {protocol.seeds} seeds"
            + (" (partial: not the table's own samples)" if result.partial else "")
            + f"; {result.provenance['hardware']}"
        ),
    ]
    notes = ['Intervals resample prompts; "unclear" means that the interval includes zero.']
    for method in result.table.methods:
        parts.append(method_grid(result, method))
        notes += method_notes(result, method)
    verdicts = Counter(cell.verdict for cell in result.cells)
    tally = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
    notes.append(f"Numbers checked against the stored miniature run: {tally}.")
    notes += [describe(cell) for cell in result.cells if cell.verdict == NOT_REPRODUCED]
    if result.scale == "mini":
        notes.append(MINIATURE_NOTE)
    return Group(*parts, *map(Text, notes))
