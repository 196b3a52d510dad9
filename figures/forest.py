"""Every gain of every table with its interval, beside the paper's where the metric is the same."""

from dataclasses import dataclass
from typing import Any

from matplotlib.figure import Figure

from figures.study import Study
from figures.style import BLUE, GREY, ORANGE, sheet
from oracle_repro.backbones.models import MINIATURE_NOTE
from oracle_repro.experiments.definitions import (
    GAIN,
    MINI,
    PAPER,
    Claim,
    Table,
    load_table,
    table_numbers,
)
from oracle_repro.experiments.output.pages import LABELS
from oracle_repro.experiments.runs import read_runs
from oracle_repro.experiments.verdicts import stored_claims


@dataclass(frozen=True)
class Gain:
    row: str
    metric: str
    value: float
    interval: list[float] | None
    paper: float | None


def gains_of(table: Table, scale: str, cells: dict[Claim, dict[str, Any]]) -> list[Gain]:
    protocol, found = table.protocols[scale], []
    for claim, cell in cells.items():
        if claim.kind == GAIN:
            metric = protocol.columns[claim.metric]
            names = [f"Table {table.number}", claim.model, *[claim.prompts] * (scale == PAPER)]
            names += [
                protocol.rows[claim.method].label,
                *[LABELS[claim.metric]] * (metric != claim.metric),
            ]
            twin = claim
            if scale == MINI:  # of its metrics, only GenEval's categories are the paper's too
                twin = claim._replace(
                    model=protocol.stands_for[claim.model],
                    prompts=table.protocols[PAPER].prompts[0],
                )
            # The panel of a table that has its own scale must be its own too.
            panel = LABELS[metric] + (
                f"\n(Table {table.number}'s scale)" if metric in protocol.scales else ""
            )
            row = f"{', '.join(names)} (n = {cell['n']:,})"
            if metric == claim.metric and any(m != c for c, m in protocol.columns.items()):
                row = f"{', '.join([*names, LABELS['overall']])} (n = {cell['n']:,})"
            found.append(Gain(row, panel, cell["value"], cell["interval"], table.in_paper(twin)))
    return found


def measure(study: Study) -> dict[str, Any]:
    gains = []
    runs = [
        run for run in read_runs(study.store) if run["key"]["scale"] == PAPER and "cells" in run
    ]
    for table in map(load_table, table_numbers()):
        if study.setup.scale == MINI:
            cells = {
                Claim(*name.split()): cell for name, cell in stored_claims(table.number).items()
            }
        else:  # where several runs have a gain, the one with the most samples
            own = [
                c
                for run in runs
                if run["key"]["table"] == table.number and run["key"]["reading"] == "paper"
                for c in run["cells"]
            ]
            cells = {
                Claim(*map(c.get, Claim._fields)): c for c in sorted(own, key=lambda c: c["n"])
            }
            cells = {claim: cells[claim] for claim in table.claims(PAPER) if claim in cells}
        gains += gains_of(table, study.setup.scale, cells)
    source = f"The paper's models, from the tables that were run in {study.store.root}."
    if study.setup.scale == MINI:
        source = f"The miniatures' stored runs; the paper's marks are for SDXL. {MINIATURE_NOTE}"
    note = "Bars are 95% intervals, not adjusted for their number; where one excludes zero, its mark is filled."
    return {"gains": gains, "caption": f"{source} {note}"}


def draw(data: dict[str, Any]) -> Figure:
    gains: list[Gain] = data["gains"]
    rows = {row: place for place, row in enumerate(dict.fromkeys(gain.row for gain in gains))}
    metrics = list(dict.fromkeys(gain.metric for gain in gains))
    size = (max(7, 4.4 + 1.7 * len(metrics)), 2 + 0.17 * len(rows))
    figure = sheet("Every gain over Gaussian noise", data["caption"], size)
    if not gains:
        figure.text(0.5, 0.5, "No table has been run yet.", ha="center")
        return figure
    panels = dict(
        zip(metrics, figure.subplots(1, len(metrics), sharey=True, squeeze=False)[0], strict=True)
    )
    for metric, axes in panels.items():
        own = [gain for gain in gains if gain.metric == metric]
        axes.barh(
            range(0, len(rows), 2),
            1,
            1,
            color="#f2f2f2",
            transform=axes.get_yaxis_transform(),
            zorder=0,
        )
        axes.axvline(0, color=GREY, linewidth=0.6)
        ends = [gain.interval or [gain.value] * 2 for gain in own]
        places = [rows[gain.row] for gain in own]
        axes.hlines(places, *zip(*ends, strict=True), color=BLUE, linewidth=1)
        faces = [
            BLUE if g.interval and low * high > 0 else "white"
            for g, (low, high) in zip(own, ends, strict=True)
        ]
        axes.scatter(
            [g.value for g in own], places, 14, faces, edgecolors=BLUE, zorder=3, label="Measured"
        )
        if printed := [(g.paper, rows[g.row]) for g in own if g.paper is not None]:
            axes.plot(
                *zip(*printed, strict=True), "x", color=ORANGE, zorder=4, label="In the paper"
            )
        axes.set(title=metric, xlabel="Method − Gaussian")
        axes.locator_params(axis="x", nbins=3)
        axes.tick_params(axis="y", length=0)
    first = panels[metrics[0]]
    first.set_yticks(list(rows.values()), list(rows), fontsize=7.5)
    first.set_ylim(len(rows) - 0.5, -0.5)
    figure.legend(*first.get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure
