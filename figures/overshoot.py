"""Eq. 31: how far one step can turn before it lowers the objective."""

import math
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from figures.study import Study
from figures.style import BAND, BLUE, GREY, plain_log, sheet
from oracle_repro.methods.oracle.loop import value_and_gradient
from oracle_repro.methods.sphere import geodesic_step
from oracle_repro.models.families import model_for
from theory.models import true_objective
from theory.overshoot import expand, threshold

ANGLES = np.geomspace(1e-3, 1.5, 22).tolist()
TICKS = [0.001, 0.01, 0.1, 1]


def step_out(
    study: Study, texts: list[str], angles: list[float], sampling: dict[str, Any]
) -> dict[str, Any]:
    """Each sample's gain in per cent at each angle, and its threshold by Eq. 31, if it has one."""
    gains, predicted = [], []
    # In half precision, rounding alone would make a small step lose.
    torch.nn.Module.float(model_for(study.pipe).denoiser)
    for batch, seed in study.in_batches(texts):
        with true_objective(study.pipe, batch, seed, **sampling) as (objective, z):
            value, g = value_and_gradient(objective, z)
            ends = torch.stack([objective(geodesic_step(z, g, angle)) for angle in angles])
            gains += (100 * (ends / value - 1)).T.tolist()
            predicted += threshold(expand(objective, z), lemma_1=True).tolist()
    study.release()
    return {"gains": gains, "predicted": [t if math.isfinite(t) else None for t in predicted]}


def first_loss(gains: list[float]) -> float | None:
    return next((angle for angle, gain in zip(ANGLES, gains, strict=True) if gain < 0), None)


def measure(study: Study, guidance_scale: float | None = None) -> dict[str, Any]:
    texts, side = [prompt.text for prompt in study.prompts(23)], study.setup.curvature_side
    guidance = study.traits.guidance_scale if guidance_scale is None else guidance_scale
    sampling = {"height": side, "width": side, "guidance_scale": guidance}
    data: dict[str, Any] = study.probe(step_out, texts=texts, angles=ANGLES, sampling=sampling)
    predicted, observed = data["predicted"], [first_loss(row) for row in data["gains"]]
    both = [pair for pair in zip(predicted, observed, strict=True) if None not in pair]
    size = f" at {side}², where second derivatives fit," if side else ""
    summary = (
        f"Of {len(texts)} samples{size} at guidance {guidance:g}, Eq. 31 gives a threshold for "
        f"{len(texts) - predicted.count(None)}; {len(texts) - observed.count(None)} lose objective "
        f"at some angle up to {ANGLES[-1]:g}; {len(both)} do both."
    )
    caption = study.caption(f"one step. {summary} Those are on the right.")
    return data | {"both": both, "summary": summary, "caption": caption}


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

    both = data["both"]
    right.set_title("" if both else "No sample has both thresholds")
    ends = np.array([min([1e-3, *(p for p, _ in both)]), max([2, *(p for p, _ in both)])])
    right.fill_between(ends, ends / 2, ends * 2, label="Within a factor of 2", **BAND)
    right.plot(ends, ends, color=GREY, linewidth=0.6, label="Equal")
    right.plot([p for p, _ in both], [o for _, o in both], "o", color=BLUE)
    right.set(xlabel="Eq. 31's threshold (radians)", ylabel="First angle that loses (radians)")
    for which in "xy":
        plain_log(right, which, TICKS)
    right.legend(loc="lower right")
    return figure
