"""Theorem 1: the norm of Gaussian noise at the three true dimensions."""

from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy import stats

from figures.study import Study
from figures.style import BAND, BLUE, NAMES, ORANGE, sheet
from oracle_repro.methods.sphere import length
from theory import DIMENSIONS
from theory.annulus import typical_radii

SAMPLES, MASS = 400, 0.99


def measure(study: Study) -> dict[str, Any]:
    """‖z‖ / √D of each sample."""
    generator = torch.Generator().manual_seed(0)
    return {
        name: np.array([length(torch.randn(d, generator=generator)).item() for _ in range(SAMPLES)])
        / d**0.5
        for name, d in DIMENSIONS.items()
    }


def draw(data: dict[str, Any]) -> Figure:
    caption = f"No model: {SAMPLES} Gaussian samples at the dimension of each model's latent."
    figure = sheet("Gaussian noise lies in a thin annulus (Theorem 1)", caption, (10, 3.4))
    panels, places = figure.subplots(1, 3, sharex=True, sharey=True), np.linspace(0.98, 1.02, 400)
    for axes, (name, radii) in zip(panels, data.items(), strict=True):
        root = (dimension := DIMENSIONS[name]) ** 0.5
        axes.axvspan(
            *np.array(typical_radii(dimension, MASS)) / root, **BAND, label=f"{MASS:.0%} of the law"
        )
        axes.hist(radii, 20, density=True, color=BLUE, label="Samples")
        axes.plot(
            places, root * stats.chi.pdf(places * root, dimension), color=ORANGE, label="χ law"
        )
        axes.set(
            title=f"{NAMES[name]}, D = {dimension:,}",
            xlabel="‖z‖ / √D",
            xticks=[0.98, 0.99, 1, 1.01, 1.02],
        )
    panels[0].set_ylabel("Density")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    return figure
