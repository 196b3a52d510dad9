"""Theorems 2 and 3: how far Euclidean steps raise the norm, in its standard deviations."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from figures.study import Study
from figures.style import BAND, GREY, NAMES, SERIES, plain_log, sheet
from theory import DIMENSIONS
from theory.inflation import growth_in_deviations

ETAS, STEPS, MASS = np.geomspace(0.002, 0.2, 21).tolist(), 10, 0.99
PAPERS_ETAS = {0.005: "§5.1", 0.05: "§5.3"}


def measure(study: Study) -> dict[str, Any]:
    return {
        name: [growth_in_deviations(d, eta, STEPS) for eta in ETAS]
        for name, d in DIMENSIONS.items()
    }


def draw(data: dict[str, Any]) -> Figure:
    caption = (
        f"No model and no samples: Eq. 19 repeated {STEPS} times, for orthogonal steps as long as "
        "the geodesic's, at the dimension of each model's latent."
    )
    figure = sheet("Inflation of the norm (Theorems 2 and 3)", caption, (7, 4.4))
    axes = figure.subplots()
    axes.axhspan(
        1e-3, stats.norm.ppf((1 + MASS) / 2), **BAND, label=f"Within {MASS:.0%} of Gaussian noise"
    )
    for (name, growth), style in zip(data.items(), SERIES, strict=False):
        axes.plot(
            ETAS, growth, markevery=4, label=f"{NAMES[name]}, D = {DIMENSIONS[name]:,}", **style
        )
    for eta, section in PAPERS_ETAS.items():
        axes.axvline(eta, ymax=0.72, color=GREY, linestyle=":")
        axes.annotate(f" η in {section}", (eta, 2e-3), color=GREY)
    axes.set(xlabel="η (radians)", ylabel="Growth of ‖z‖, in standard deviations", ylim=(1e-3, 1e3))
    plain_log(axes, "x", [0.002, 0.005, 0.02, 0.05, 0.2])
    plain_log(axes, "y", [0.01, 0.1, 1, 10, 100])
    axes.legend(loc="upper left", frameon=True, edgecolor="none", framealpha=1)
    return figure
