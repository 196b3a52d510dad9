"""Keeping the norm does not keep the distribution."""

from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from figures.study import Study
from figures.style import BLUE, GREY, ORANGE, sheet
from oracle_repro.methods.oracle.method import Published
from oracle_repro.methods.sphere import geodesic_step, length
from theory import DIMENSIONS
from theory.prior import mean_shift

BASE = Published()
SAMPLES, DIMENSION = 200, DIMENSIONS["sdxl"]


def measure(study: Study) -> dict[str, Any]:
    """The package's own step on a linear objective: the first coordinate."""
    generator, gradient = torch.Generator().manual_seed(0), torch.eye(1, DIMENSION)
    rows = []
    for _ in range(SAMPLES):
        z = start = torch.randn(1, DIMENSION, generator=generator)
        for _ in range(BASE.steps):
            z = geodesic_step(z, gradient, BASE.eta)
        rows.append([[length(x).item(), x[0, 0].item()] for x in (start, z)])
    norms, along = np.transpose(rows, (2, 1, 0))
    return {
        "norms": norms,
        "along": along,
        "predicted": mean_shift(DIMENSION, BASE.eta, BASE.steps),
    }


def draw(data: dict[str, Any]) -> Figure:
    caption = (
        f"No model: {SAMPLES} samples at SDXL's D = {DIMENSION:,}, with Eq. 14 at η = {BASE.eta} "
        f"and N = {BASE.steps} on a linear objective."
    )
    figure = sheet("The norm is kept; the distribution is not", caption, (9, 3.8))
    left, right = figure.subplots(1, 2, sharey=True)
    for axes, name, count in [(left, "norms", 16), (right, "along", 40)]:
        edges = np.histogram_bin_edges(data[name], count)
        axes.hist(data[name][0], edges, color="#bbbbbb", label="Gaussian")
        axes.hist(data[name][1], edges, histtype="step", color=BLUE, linewidth=1.5, label="After")
    right.axvline(data["predicted"], color=ORANGE, linestyle="--", label="√D·sin(Nη)")
    left.set(xlabel="‖z‖", ylabel="Samples")
    right.set(xlabel="z along the objective's direction, in standard deviations")
    right.legend(loc="upper center", labelcolor=GREY)
    return figure
