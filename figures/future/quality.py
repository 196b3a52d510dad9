"""The judge's accuracy against cost, for every method that serves a model."""

import math
from dataclasses import dataclass

from matplotlib.figure import Figure

from figures.study import PAIR, Study
from figures.style import BAND, BLUE, GREEN, GREY, ORANGE, sheet
from oracle_repro.engine.columns import GAIN
from oracle_repro.engine.experiment import Row
from oracle_repro.engine.statistics import Estimate
from oracle_repro.models.traits import MINIATURE_NOTE
from oracle_repro.paper.definitions import GAUSSIAN
from oracle_repro.prompts.prompt import Prompt

OURS = {
    "oracle-adaptive": Row(label="Adaptive", method="oracle-adaptive"),
    "oracle-balanced": Row(label="Balanced", method="oracle-balanced"),
}
# Picked by the small CLIP and not, as in the tables, by the judge, so that it is a fair rival.
BEST_OF_TWO = Row(label="Best of 2", method="best-of-n", settings={"n": 2, "scorer": "mini-clip"})
GOLDEN = Row(label="Golden Noise", method="golden-noise", settings={"checkpoint": "mini-npnet"})
STYLES = {
    "Oracle": (BLUE, "o"),
    "Adaptive": (ORANGE, "s"),
    "Balanced": (ORANGE, "D"),
    "InitNO": (GREEN, "^"),
    "Stable Noise": (GREEN, "v"),
    "ReNO": (GREEN, "P"),
    "Golden Noise": (GREEN, "*"),
    "Random rotation": (GREY, "x"),
    "Best of 2": (GREY, "h"),
}


@dataclass(frozen=True)
class Point:
    runs: float
    gain: Estimate


def measure(study: Study, prompts: list[Prompt], seeds: int) -> dict[str, Point]:
    rows = PAIR | OURS | study.protocol.rows | {"best-of-n": BEST_OF_TWO}
    rows |= {"golden-noise": GOLDEN} if study.model == "mini-sdxl" else {}
    result, points = study.run(prompts, rows, [study.setup.quality], seeds), {}
    gains = {c.method: c for c in result.cells if (c.kind, c.metric) == (GAIN, study.setup.quality)}
    for spent in (each for each in result.expenses if each.method != GAUSSIAN):
        cell, label = gains[spent.method], rows[spent.method].label
        points[label] = Point(spent.runs or math.nan, Estimate(cell.value, cell.interval, cell.n))
    return points


def draw(data: dict[str, dict[str, Point]]) -> Figure:
    caption = (
        "Bars are 95% intervals, and points with near-equal costs are set slightly apart. A run "
        "is the operations of one plain image; every network counts. " + MINIATURE_NOTE
    )
    figure = sheet("Quality against cost", caption, (10, 4.2))
    panels, handles = figure.subplots(1, len(data), sharey=True, squeeze=False)[0], {}
    for axes, (model, points) in zip(panels, data.items(), strict=True):
        axes.axhline(0, color=BAND["color"], zorder=0)
        gap = 0.03 * (max(point.runs for point in points.values()) - 1)
        places: dict[str, float] = {}
        for label in sorted(points, key=lambda label: points[label].runs):
            places[label] = max([points[label].runs, *(x + gap for x in places.values())])
        for label, point in points.items():
            value, (colour, marker) = point.gain.value, STYLES[label]
            reach = [[abs(end - value)] for end in point.gain.interval or (value, value)]
            handles[label] = axes.errorbar(
                places[label], value, reach, color=colour, marker=marker, markersize=6, linewidth=1
            )
        axes.set(title=f"{model}, {point.gain.n:,} pairs", xlabel="Cost in runs")
    panels[0].set_ylabel("Accuracy, minus Gaussian (points)")
    labels = [label for label in STYLES if label in handles]
    figure.legend([handles[label] for label in labels], labels, loc="outside right center")
    return figure
