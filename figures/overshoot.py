"""Eq. 31: how far one step can turn before it lowers the objective."""

import math
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from figures.study import Study
from figures.style import BAND, BLUE, GREY, plain_log, sheet
from oracle_repro.method.loop import value_and_gradient
from oracle_repro.method.sphere import geodesic_step
from theory.models import true_objective
from theory.overshoot import expand, threshold

ANGLES = np.geomspace(1e-3, 1.5, 22).tolist()
TICKS = [0.001, 0.01, 0.1, 1]


def step_out(
    study: Study, texts: list[str], angles: list[float], sampling: dict[str, Any]
) -> dict[str, Any]:
    """Each sample's gain in per cent at each angle, and its threshold by Eq. 31, if it has one."""
    gains, predicted = [], []
    for batch, seed in study.in_batches(texts):
        with true_objective(study.pipe, batch, seed, **sampling) as (objective, z):
            value, g = value_and_gradient(objective, z)
            ends = torch.stack([objective(geodesic_step(z, g, angle)) for angle in angles])
            gains += (100 * (ends / value - 1)).T.tolist()
            predicted += threshold(expand(objective, z), lemma_1=True).tolist()
    return {"gains": gains, "predicted": [t if math.isfinite(t) else None for t in predicted]}


def median(thresholds: list[float | None]) -> float | None:
    """Of the samples that have one."""
    found = [value for value in thresholds if value is not None]
    return float(np.median(found)) if found else None


def summary(data: dict[str, Any]) -> str:
    predicted, observed = (
        sum(t is not None for t in data[name]) for name in ("predicted", "observed")
    )
    size = f" at {data['side']}², where second derivatives fit," if data["side"] else ","
    return (
        f"of {len(data['gains'])} samples{size} Eq. 31 gives a threshold for {predicted}, and "
        f"{observed} lose objective at some angle up to {ANGLES[-1]:g}."
    )


def measure(study: Study, guidance_scale: float | None = None) -> dict[str, Any]:
    texts, side = [prompt.text for prompt in study.prompts(23)], study.setup.curvature_side
    sampling = {"height": side, "width": side, "guidance_scale": guidance_scale}
    data: dict[str, Any] = study.probe(step_out, texts=texts, angles=ANGLES, sampling=sampling)
    losing = ([a for a, gain in zip(ANGLES, row, strict=True) if gain < 0] for row in data["gains"])
    data |= {"observed": [min(angles, default=None) for angles in losing], "side": side}
    return data | {
        "caption": study.caption(summary(data) + " The right panel has those with both.")
    }


def draw(data: dict[str, Any]) -> Figure:
    figure = sheet("Overshoot in one step (Eq. 31)", data["caption"], (9, 4.2))
    left, right = figure.subplots(1, 2, width_ratios=(1.4, 1))
    left.axhline(0, color="black", linewidth=0.6)
    left.plot(ANGLES, np.array(data["gains"]).T, color="#bbbbbb", linewidth=0.6)[0].set_label(
        "One sample"
    )
    left.plot(ANGLES, np.median(data["gains"], axis=0), color=BLUE, marker="o", label="Median")
    left.set(xlabel="η (radians)", ylabel="Change in the objective (%)")
    plain_log(left, "x", TICKS)
    left.legend(loc="upper left")

    both = [
        pair for pair in zip(data["predicted"], data["observed"], strict=True) if None not in pair
    ]
    ends = np.array([min([1e-3, *(p for p, _ in both)]), max([2, *(p for p, _ in both)])])
    right.fill_between(ends, ends / 2, ends * 2, label="Within a factor of 2", **BAND)
    right.plot(ends, ends, color=GREY, linewidth=0.6)
    right.plot([p for p, _ in both], [o for _, o in both], "o", color=BLUE)
    right.set(xlabel="Eq. 31's threshold (radians)", ylabel="First angle that loses (radians)")
    for which in "xy":
        plain_log(right, which, TICKS)
    right.legend(loc="lower right")
    return figure
