"""Theorem 4: W₂² from the Gaussian to the sphere, against the paper's bound."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from figures.study import Study
from figures.style import BLUE, GREY, ORANGE, plain_log, sheet
from theory.wasserstein import squared_distance

SIZES, SAMPLES = [4**power for power in range(10)], 100_000


def measure(study: Study) -> dict[str, Any]:
    """The cost of moving each sample along its radius, which no coupling beats."""
    rng = np.random.default_rng(0)
    costs = [(np.sqrt(rng.chisquare(d, SAMPLES)) - d**0.5) ** 2 for d in SIZES]
    return {
        "bound": [squared_distance(d) for d in SIZES],
        "sampled": [float(cost.mean()) for cost in costs],
        "reach": [float(stats.norm.ppf(0.975) * stats.sem(cost)) for cost in costs],
    }


def draw(data: dict[str, Any]) -> Figure:
    caption = (
        f"No model: {SAMPLES:,} samples a point, with 95% intervals. The last three dimensions are "
        "those of SDXL-Turbo, SDXL and SD3.5-M. This concerns uniform noise on the sphere, not "
        "Oracle's."
    )
    figure = sheet("The bound on W₂ is tight (Theorem 4)", caption, (7, 4.2))
    axes = figure.subplots()
    axes.axhline(0.5, color=GREY, linestyle=":", label="The limit, ½")
    axes.plot(SIZES, data["bound"], color=ORANGE, label="The paper's bound (Eq. 23, 24)")
    axes.errorbar(
        SIZES,
        data["sampled"],
        data["reach"],
        fmt="o",
        color=BLUE,
        label="The optimal coupling, sampled",
    )
    axes.set(xlabel="Dimension D", ylabel="W₂²")
    plain_log(axes, "x", list(SIZES[1::2]))
    axes.legend(loc="lower right")
    return figure
