"""A forest plot of a run's gains: each is a point with its interval, on a line through zero."""

from collections.abc import Iterator
from typing import NamedTuple

from oracle_repro.engine.names import GAIN
from oracle_repro.engine.store.files import Record
from oracle_repro.output.pages import figure, span
from oracle_repro.paper.names import PAPER, VERDICT


class Point(NamedTuple):
    name: str
    where: str
    value: float
    interval: list[float] | None
    paper: float | None = None


def panel(title: str, points: list[Point], form: str | None = None) -> Record:
    """Places along the line are in per cent."""
    ends = [point.interval or [point.value] * 2 for point in points]
    every = [0, *(x for pair in ends for x in pair), *(x.paper for x in points if x.paper)]
    low, width = min(every), max(every) - min(every) or 1
    form = form or ("+.4f" if width < 0.1 else "+.2f" if width < 10 else "+.1f")

    def place(x: float) -> float:
        return round(4 + 92 * (x - low) / width, 2)

    rows = [
        {
            "name": point.name,
            "where": point.where,
            "text": f"{figure(point.value, form)} ({span(point.interval, form)})",
            "at": place(point.value),
            "ends": list(map(place, pair)),
            "paper": place(point.paper) if point.paper else None,
            "is_clear": bool(point.interval) and pair[0] * pair[1] > 0,
        }
        for point, pair in zip(points, ends, strict=True)
    ]
    return {"title": title, "zero": place(0), "rows": rows}


def of_shares(run: Record) -> Record:
    def point(share: Record) -> Point:
        without = share["without"] and f"Without {run['legend']['labels'][share['without']]}"
        ends = share["corrected"] and [100 * end for end in share["corrected"]]
        name = share["model"] or without or "Whole table"
        return Point(name, "", 100 * share["value"], ends, paper=100)

    title = f"{run['heading']}: per cent of the paper's gains"
    return panel(title, list(map(point, run["shares"])), ".0f")


def of_miniatures(findings: list[Record]) -> Record:
    points = [
        Point(x["model"], f"{x['pairs']:,} pairs", x["value"], x["interval"]) for x in findings
    ]
    return panel("Oracle's gain in accuracy, in points", points, "+.1f")


def forest(run: Record) -> Iterator[Record]:
    """The shares, and then one panel for each metric, since each has its own scale."""
    legend, is_papers = run["legend"], run["key"]["scale"] == PAPER
    gains = [cell for cell in run["cells"] if cell["kind"] == GAIN]
    shown = [c for c in gains if c["metric"] == run["lead"] or c.get("role") == VERDICT]
    is_judged = is_papers and any(c.get("role") == VERDICT for c in gains)
    if run.get("shares"):
        yield of_shares(run)
    for metric in dict.fromkeys(cell["metric"] for cell in shown):
        cells = [cell for cell in shown if cell["metric"] == metric]
        is_one_group = len({(cell["model"], cell["prompts"]) for cell in cells}) == 1
        points = [
            Point(
                legend["rows"][cell["method"]] + "†" * cell["optimised"],
                "" if is_one_group else f"{cell['model']}, {cell['prompts']}",
                cell["value"],
                cell["corrected" if is_judged else "interval"],
                cell["expected"] if is_papers else None,
            )
            for cell in cells
        ]
        is_distance = legend["higher_is_better"].get(metric) is False
        name = legend["labels"].get(metric, metric) + ", where lower is better" * is_distance
        yield panel(f"{run['heading']}: {name}", points)
