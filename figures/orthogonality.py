"""Lemma 1: the cosine between the noise and its gradient, against that of a random direction."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from figures.study import Study
from figures.style import BLUE, ORANGE, sheet
from oracle_repro.methods.oracle.loop import value_and_gradient
from theory.models import true_objective
from theory.orthogonality import radial_cosine, random_cosine


def cosines(study: Study, texts: list[str]) -> dict[str, Any]:
    found = []
    for batch, seed in study.in_batches(texts):
        with true_objective(study.pipe, batch, seed) as (objective, z):
            found += radial_cosine(z, value_and_gradient(objective, z)[1]).tolist()
    return {"cosines": found, "dimension": z.shape[1]}


def measure(study: Study) -> dict[str, Any]:
    data: dict[str, Any] = study.probe(cosines, texts=[p.text for p in study.prompts(115)])
    caption = (
        f"{len(data['cosines'])} samples, {study.guidance}, D = {data['dimension']:,}. Lemma 1 "
        "says that all are 0."
    )
    return data | {"caption": study.caption(caption)}


def draw(data: dict[str, Any]) -> Figure:
    figure = sheet("Is the gradient orthogonal to the noise? (Lemma 1)", data["caption"], (7, 4.2))
    values, chance = np.array(data["cosines"]), random_cosine(data["dimension"])
    axes, reach = figure.subplots(), max(3.5 * chance, 1.1 * abs(values).max())
    label = f"The gradient: RMS {np.sqrt(np.mean(values**2)):.4f}"
    axes.hist(
        values, np.linspace(-reach, reach, 42).tolist(), density=True, color=BLUE, label=label
    )
    places = np.linspace(-reach, reach, 300)
    axes.plot(
        places,
        stats.norm.pdf(places, scale=chance),
        color=ORANGE,
        label=f"A random direction: RMS {chance:.4f}",
    )
    axes.set(xlabel="Cosine with z", ylabel="Density")
    axes.margins(y=0.25)
    axes.legend(loc="upper left")
    return figure
