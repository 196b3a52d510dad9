"""Every gain of every table with its interval, beside the paper's where the metric is the same."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from figures.study import Study
from figures.style import BLUE, GREEN, GREY, ORANGE, sheet
from oracle_repro.engine.cells import Place
from oracle_repro.engine.names import GAIN, NORM, OVERALL
from oracle_repro.metrics.registry import METRICS
from oracle_repro.models.traits import MINIATURE_NOTE
from oracle_repro.output.legend import LABELS
from oracle_repro.output.stored import read_runs
from oracle_repro.paper.definitions import Protocol, Table, load_table
from oracle_repro.paper.names import MINI, NOT_COMPARABLE, PAPER, table_numbers
from oracle_repro.paper.verdicts import stored_claims

MEASURED: dict[str, Any] = {"label": "Measured", "marker": "o", "color": BLUE, "linestyle": ""}
OPTIMISED = MEASURED | {"label": "Optimised", "marker": "s", "color": GREEN}
PRINTED: dict[str, Any] = MEASURED | {"label": "In the paper", "marker": "x", "color": ORANGE}


@dataclass(frozen=True)
class Gain:
    row: str
    metric: str
    value: float
    interval: list[float] | None
    paper: float | None
    optimised: bool


Cells = dict[Place, dict[str, Any]]


def shipped_cells(table: Table) -> Cells:
    return {Place(*name.split()): cell for name, cell in stored_claims(table.number).items()}


def cells_in_store(table: Table, study: Study) -> Cells:
    """In the table's order. Where several runs have a cell, the one with the most samples."""
    wanted = {"table": table.number, "scale": PAPER, "reading": "paper"}
    runs = [run for run in read_runs(study.store) if wanted.items() <= run["key"].items()]
    cells = sorted((cell for run in runs for cell in run.get("cells", ())), key=itemgetter("n"))
    found = {Place(*itemgetter(*Place._fields)(cell)): cell for cell in cells}
    return {claim: found[claim] for claim in table.protocols[PAPER].places() if claim in found}


def row_label(table: Table, scale: str, claim: Place, n: int) -> str:
    protocol = table.protocols[scale]
    where = claim.model if scale == MINI else f"{claim.model}, {claim.prompts}"
    label = f"Table {table.number}, {where}, {protocol.rows[claim.method].label}"
    if OVERALL in protocol.columns:  # each category has a row, and the norm joins the overall one
        label += f", {LABELS[OVERALL if claim.metric == NORM else claim.metric]}"
    return f"{label} (n = {n:,})"


def panel_title(protocol: Protocol, metric: str) -> str:
    if metric in protocol.scales:
        return f"{LABELS[metric]}\n× {protocol.scales[metric] / METRICS[metric].scale:g}"
    is_distance = metric in METRICS and METRICS[metric].higher_is_better is False
    return LABELS[metric] + ("\n(lower is better)" if is_distance else "")


def papers_gain(table: Table, scale: str, claim: Place, cell: dict[str, Any]) -> float | None:
    if scale == MINI:  # of its metrics, only GenEval's categories are the paper's too
        model = table.protocols[MINI].stands_for[claim.model]
        claim = claim._replace(model=model, prompts=table.protocols[PAPER].prompts[0])
    return None if cell.get("verdict") == NOT_COMPARABLE else table.in_paper(claim)


def gains_of(table: Table, scale: str, cells: Cells) -> Iterator[Gain]:
    protocol = table.protocols[scale]
    for claim, cell in cells.items():
        if claim.kind == GAIN:
            metric, row = protocol.columns[claim.metric], protocol.rows[claim.method]
            yield Gain(
                row=row_label(table, scale, claim, cell["n"]),
                metric=panel_title(protocol, metric),
                value=cell["value"],
                interval=cell["interval"],
                paper=papers_gain(table, scale, claim, cell),
                optimised=metric in row.on(claim.model).optimised(),
            )


def measure(study: Study) -> dict[str, Any]:
    scale = study.setup.scale
    gains: list[Gain] = []
    for table in map(load_table, table_numbers()):
        cells = shipped_cells(table) if scale == MINI else cells_in_store(table, study)
        gains += gains_of(table, scale, cells)
    source = "The paper's models, from the tables that are in the store."
    if scale == MINI:
        source = f"The miniatures' stored runs; the paper's marks are for SDXL. {MINIATURE_NOTE}"
    note = (
        "Bars are 95% intervals, not adjusted for their number; where one excludes zero, its mark "
        "is filled. A metric that the method optimised is no fair test of it."
    )
    return {"gains": gains, "caption": f"{source} {note}"}


def draw_gain(axes: Axes, gain: Gain, place: int) -> None:
    low, high = gain.interval or (gain.value, gain.value)
    style = OPTIMISED if gain.optimised else MEASURED
    axes.hlines(place, low, high, color=style["color"], linewidth=1)
    face = style["color"] if gain.interval and low * high > 0 else "white"
    axes.plot(gain.value, place, markerfacecolor=face, **style)
    if gain.paper is not None:
        axes.plot(gain.paper, place, **PRINTED)


def draw(data: dict[str, Any]) -> Figure:
    gains: list[Gain] = data["gains"]
    rows = {row: place for place, row in enumerate(dict.fromkeys(gain.row for gain in gains))}
    metrics = list(dict.fromkeys(gain.metric for gain in gains))
    size = (max(11, 4.4 + 1.7 * len(metrics)), 2 + 0.17 * len(rows))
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
        for gain in own:
            draw_gain(axes, gain, rows[gain.row])
        axes.set(title=metric, xlabel="Method − Gaussian")
        axes.locator_params(axis="x", nbins=3)
        axes.tick_params(axis="y", length=0)
    first = panels[metrics[0]]
    first.set_yticks(list(rows.values()), list(rows), fontsize=7.5)
    first.set_ylim(len(rows) - 0.5, -0.5)
    handles = [Line2D([], [], **style) for style in (MEASURED, OPTIMISED, PRINTED)]
    figure.legend(handles=handles, loc="outside upper right", ncols=3, fontsize=8)
    return figure
