"""Figure 2, ours: where geodesic and Euclidean steps lead, against the typical set."""

from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy import stats

from figures.study import Study
from figures.style import BAND, SERIES, sheet
from oracle_repro.methods.oracle.loop import ascend
from oracle_repro.methods.sphere import UPDATES, angle_between, length
from theory.annulus import typical_radii
from theory.models import true_objective

ETAS, STEPS, MASS = (0.005, 0.05), 40, 0.99
LABELS = {"geodesic": "Geodesic (Eq. 14)", "euclidean": "Euclidean, as long"}


def follow(study: Study, texts: list[str], update: str, eta: float, steps: int) -> dict[str, Any]:
    """The norm, and the angle from the start, as (samples, steps + 1)."""
    norms, angles = [], []
    for batch, seed in study.in_batches(texts):
        with true_objective(study.pipe, batch, seed) as (objective, start):
            path = [start]
            for _ in range(steps):
                path.append(ascend(objective, path[-1], UPDATES[update], eta, 1)[0])
        points = torch.stack(path, dim=1)
        norms += length(points)[..., 0].tolist()
        angles += angle_between(start[:, None], points).tolist()
    return {"dimension": start.shape[1], "norms": norms, "angles": angles}


def measure(study: Study) -> dict[str, Any]:
    texts = [prompt.text for prompt in study.prompts(6)]
    paths = {
        (update, eta): study.probe(follow, texts=texts, update=update, eta=eta, steps=STEPS)
        for update in LABELS
        for eta in ETAS
    }
    dimension = paths["geodesic", ETAS[0]]["dimension"]
    caption = (
        f"{len(texts)} samples, {STEPS} steps each, {study.guidance}, D = {dimension:,}. Marks "
        "show the start and every tenth step. The paper does not describe its Figure 2; this one "
        "is ours."
    )
    return {"paths": paths, "dimension": dimension, "caption": study.caption(caption)}


def draw(data: dict[str, Any]) -> Figure:
    figure = sheet(
        "Figure 2. Paths of the noise against the typical set", data["caption"], (9, 4.2)
    )
    law = stats.chi(data["dimension"])

    def deviations(norms: Any) -> Any:
        return (np.array(norms) - law.mean()) / law.std()

    panels = figure.subplots(1, len(ETAS), sharey=True)
    for axes, eta in zip(panels, ETAS, strict=True):
        band = deviations(typical_radii(data["dimension"], MASS))
        axes.axhspan(*band, **BAND, label=f"{MASS:.0%} of Gaussian noise")
        for (update, label), style in zip(LABELS.items(), SERIES, strict=False):
            path = data["paths"][update, eta]
            is_geodesic = update == "geodesic"
            lines = axes.plot(
                np.array(path["angles"]).T,
                deviations(path["norms"]).T,
                markevery=10,
                linewidth=1,
                linestyle="-" if is_geodesic else "--",
                fillstyle="full" if is_geodesic else "none",
                **style,
            )
            lines[0].set_label(label)
        axes.set(title=f"η = {eta}", xlabel="Angle from the start (radians)")
    panels[0].set_ylabel("‖z‖ (standard deviations)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    return figure
