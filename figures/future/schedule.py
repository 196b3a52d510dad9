"""What each schedule does to the objective, and at what cost. No image is drawn for this."""

import math
from typing import Any

import numpy as np

from figures.study import Study
from figures.text import show
from oracle_repro.engine.statistics import estimate
from oracle_repro.methods.oracle.method import Oracle
from oracle_repro.methods.prepare import prepare_noise
from oracle_repro.methods.sphere import angle_between

HEADER = [
    "Schedule",
    "Evaluations",
    "Angle",
    "Objective, %",
    "Against fixed",
    "No worse, %",
    "A step loses, %",
    "Ends lower, %",
]
TEN_STEPS: dict[str, Any] = {"eta": 0.005, "steps": 10}
ADAPTIVE: dict[str, Any] = {"adaptive": True, "steps": 4}
TOO_LONG: dict[str, Any] = {"eta": 0.6, "steps": 10}


def turn(study: Study, texts: list[str], keywords: dict[str, Any]) -> dict[str, list[float]]:
    found: dict[str, list[float]] = {"gain": [], "angle": [], "falls": [], "evaluations": []}
    for batch, seed in study.in_batches(texts):
        noise = prepare_noise(study.pipe, batch, Oracle(**keywords), seed=seed)
        found["evaluations"] += [sum(noise.cost.evaluations.values()) / len(batch)] * len(batch)
        found["gain"] += [100 * (trace[-1] / trace[0] - 1) for trace in noise.traces]
        found["falls"] += [trace != sorted(trace) for trace in noise.traces]
        found["angle"] += angle_between(noise.latents.flatten(1), noise.initial.flatten(1)).tolist()
    return found


def rows(study: Study, texts: list[str]) -> list[list[str]]:
    def run(keywords: dict[str, Any]) -> dict[str, Any]:
        return {
            k: np.array(v) for k, v in study.probe(turn, texts=texts, keywords=keywords).items()
        }

    ten, too_long = run(TEN_STEPS), run(TOO_LONG)
    # The ten steps bend, and so end nearer than 0.05. One row is given no more room than they used.
    used = round(float(ten["angle"].mean()), 3)
    compared = {
        "Fixed, 10 × 0.005": (ten, ten),
        "Fixed, 4 × 0.0125": (run({"eta": 0.0125, "steps": 4}), ten),
        "Adaptive, within 0.05": (run(ADAPTIVE | {"max_angle": 0.05}), ten),
        f"Adaptive, within {used:g}": (run(ADAPTIVE | {"max_angle": used}), ten),
        "Fixed, 10 × 0.6": (too_long, too_long),
        "Adaptive from 0.6": (run(ADAPTIVE | TOO_LONG | {"max_angle": math.pi / 2}), too_long),
    }
    table = []
    for label, (own, fixed) in compared.items():
        lead = own["gain"] - fixed["gain"]
        against = [show(estimate([lead[:, None]]), 2), f"{100 * (lead >= 0).mean():.0f}"]
        means = [f"{own['evaluations'].mean():.1f}", f"{own['angle'].mean():.3f}"]
        gain = f"{own['gain'].mean():+.2f}"
        losses = [f"{100 * lost.mean():.0f}" for lost in (own["falls"], own["gain"] < 0)]
        table.append([label, *means, gain, *(["", ""] if own is fixed else against), *losses])
    return table
