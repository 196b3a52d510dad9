"""Figure 5: objective, quality, norm and saturation against η and N, for each ablation."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from figures import overshoot
from figures.study import PAIR, Study
from figures.style import BAND, GREY, SERIES, plain_log, sheet
from oracle_repro.engine.experiment import Row
from oracle_repro.engine.names import GAIN, LEVEL, NORM
from oracle_repro.methods.oracle.method import ObjectiveGain
from oracle_repro.output.legend import LABELS
from oracle_repro.paper.definitions import OBJECTIVE_GAIN
from oracle_repro.paper.names import GAUSSIAN

# As in Table 6, each keeps the one before it. Its single step is N = 1 here.
VARIANTS: dict[str, dict[str, Any]] = {
    "Oracle": {},
    "+ equal weights": {"weighting": "uniform"},
    "+ Euclidean step": {"weighting": "uniform", "update": "euclidean"},
}
# Both pass through the peak that §5.3 reports, η = 0.05 and N = 10.
ETAS: list[float] = [0.005, 0.02, 0.05, 0.1, 0.3]
STEPS: list[float] = [1, 3, 10, 20, 40]
SWEEPS: dict[str, list[tuple[float, float]]] = {
    "eta": [(eta, 10) for eta in ETAS],
    "steps": [(0.05, steps) for steps in STEPS],
}


def measure(study: Study) -> dict[str, Any]:
    rows = {GAUSSIAN: PAIR[GAUSSIAN]} | {
        f"{label} {eta} {steps}": Row(
            label=label, method="oracle", settings=settings | {"eta": eta, "steps": steps}
        )
        for label, settings in VARIANTS.items()
        for eta, steps in SWEEPS["eta"] + SWEEPS["steps"]
    }
    prompts, quality = study.prompts(study.setup.count), study.setup.quality
    metrics, table = [quality, "saturation"], study.setup.sweep_table
    result = study.run(prompts, rows, metrics, number=table, gauges=[ObjectiveGain()])
    cells = {(c.kind, c.method, c.metric): c for c in result.cells}
    kinds = {OBJECTIVE_GAIN: LEVEL, quality: GAIN, NORM: GAIN, "saturation": GAIN}
    curves = {
        (metric, sweep, label): [cells[kind, f"{label} {e} {n}", metric] for e, n in points]
        for metric, kind in kinds.items()
        for sweep, points in SWEEPS.items()
        for label in VARIANTS
    }
    limits = overshoot.measure(study, result.arms[0].setup.guidance_scale)
    caption = (
        f"{len(prompts)} pairs a point, without guidance; bars are 95% intervals. Thresholds are "
        f"for one step. {limits['summary']} The vertical lines are the medians of those."
    )
    return {
        "curves": curves,
        "metrics": list(kinds),
        "limits": limits,
        "caption": study.caption(caption),
    }


def draw(data: dict[str, Any]) -> Figure:
    figure = sheet("Figure 5. The step size and the number of steps", data["caption"], (9, 10))
    grid = figure.subplots(4, 2, sharex="col", sharey="row")
    for row, metric in zip(grid, data["metrics"], strict=True):
        for axes, sweep, places in zip(row, SWEEPS, (ETAS, STEPS), strict=True):
            axes.axhline(0, color=BAND["color"], zorder=0)
            for index, (label, style) in enumerate(zip(VARIANTS, SERIES, strict=False)):
                cells = data["curves"][metric, sweep, label]
                values = np.array([cell.value for cell in cells])
                reach = abs(
                    np.array([cell.interval or (cell.value,) * 2 for cell in cells]).T - values
                )
                apart = np.array(places) * 1.06 ** (index - 1)  # so that the bars do not overlap
                axes.errorbar(apart, values, reach, label=label, linewidth=1, **style)
            plain_log(axes, "x", places)
        row[0].set_ylabel(
            LABELS[metric] if metric == OBJECTIVE_GAIN else f"{LABELS[metric]}, minus Gaussian"
        )
    handles: list[Any] = grid[0, 0].get_legend_handles_labels()[0]
    lines = [("Eq. 31's threshold", "--"), ("Observed threshold", ":")]
    for (label, dashes), angles in zip(lines, np.transpose(data["limits"]["both"]), strict=False):
        handles.append(
            grid[0, 0].axvline(np.median(angles), color=GREY, linestyle=dashes, label=label)
        )
    grid[0, 0].set_title("N = 10")
    grid[0, 1].set_title("η = 0.05")
    grid[-1, 0].set_xlabel("η (radians)")
    grid[-1, 1].set_xlabel("N")
    figure.legend(handles=handles, loc="outside right center")
    return figure
