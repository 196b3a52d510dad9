"""The judge's accuracy against network evaluations, for every method that serves a model."""

from dataclasses import dataclass

from matplotlib.figure import Figure

from figures.study import PAIR, Study
from figures.style import BAND, BLUE, GREEN, GREY, ORANGE, sheet
from oracle_repro.backbones.models import MINIATURE_NOTE
from oracle_repro.experiments.cells import make_cells
from oracle_repro.experiments.definitions import GAIN, GAUSSIAN, Row
from oracle_repro.experiments.statistics import Estimate
from oracle_repro.prompts.prompt import Prompt

OURS = {
    "oracle-adaptive": Row("Adaptive", "oracle-adaptive"),
    "oracle-balanced": Row("Balanced", "oracle-balanced"),
}
# Picked by the small CLIP and not, as in the tables, by the judge, so that it is a fair rival.
BEST_OF_TWO = Row("Best of 2", "best-of-n", {"n": 2, "scorer": "mini-clip"})
GOLDEN = Row("Golden Noise", "golden-noise", {"checkpoint": "mini-npnet"})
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
    evaluations: float  # of the denoiser, forward and backward, beyond drawing one image
    gain: Estimate


def measure(study: Study, prompts: list[Prompt], seeds: int) -> dict[str, Point]:
    rows = PAIR | OURS | study.protocol.rows | {"best-of-n": BEST_OF_TWO}
    rows |= {"golden-noise": GOLDEN} if study.model == "mini-sdxl" else {}
    plan = study.run(prompts, rows, [study.setup.quality], seeds)
    cells, expenses = make_cells(plan, study.store)
    gains = {c.method: c for c in cells if (c.kind, c.metric) == (GAIN, study.setup.quality)}
    points = {}
    for expense in (each for each in expenses if each.method != GAUSSIAN):
        passes = sum(n for name, n in expense.evaluations.items() if name.startswith("denoiser"))
        row, cell = rows[expense.method], gains[expense.method]
        passes /= 2 if row is BEST_OF_TWO else 1  # one of its two images is the result
        points[row.label] = Point(passes, Estimate(cell.value, cell.interval, cell.n))
    return points


def draw(data: dict[str, dict[str, Point]]) -> Figure:
    caption = (
        "Bars are 95% intervals, and points with the same cost are set slightly apart. Each branch "
        "of guidance counts, and so does a backward pass; drawing the image does not. "
        + MINIATURE_NOTE
    )
    figure = sheet("Quality against network evaluations", caption, (10, 4.2))
    panels, handles = figure.subplots(1, len(data), sharey=True, squeeze=False)[0], {}
    for axes, (model, points) in zip(panels, data.items(), strict=True):
        axes.axhline(0, color=BAND["color"], zorder=0)
        gap = 0.03 * max(point.evaluations for point in points.values())
        taken: list[int] = []
        for label, point in points.items():
            value, (colour, marker) = point.gain.value, STYLES[label]
            reach = [[abs(end - value)] for end in point.gain.interval or (value, value)]
            place = point.evaluations + gap * taken.count(round(point.evaluations))
            taken.append(round(point.evaluations))
            handles[label] = axes.errorbar(
                place, value, reach, color=colour, marker=marker, markersize=6, linewidth=1
            )
        axes.set(title=f"{model}, {point.gain.n:,} pairs", xlabel="Evaluations of the denoiser")
    panels[0].set_ylabel("Accuracy, minus Gaussian (points)")
    labels = [label for label in STYLES if label in handles]
    figure.legend([handles[label] for label in labels], labels, loc="outside right center")
    return figure
