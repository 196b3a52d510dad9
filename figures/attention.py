"""Figure 3, ours: the attention to each token, before and after."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn import functional

from figures.study import Study
from figures.style import BLUE, GREY, sheet
from oracle_repro.methods.calls import make_job
from oracle_repro.methods.oracle.attention import AttentionObjective
from oracle_repro.methods.oracle.call import oracle_noise
from oracle_repro.methods.oracle.objective import LAYER_WEIGHTS
from oracle_repro.models.borrow import borrowed

ROWS = ("Gaussian", "Oracle")


def token_maps(layers: Iterable[Tensor], positions: int) -> Tensor:
    """The three taps as one (text positions, rows, columns), each weighted as in Eq. 12."""
    means = [layer[0, :, :, -positions:].mean(dim=0).T.cpu() for layer in layers]
    sides = [math.isqrt(mean.shape[1]) for mean in means]
    weights = [alpha * side**2 for alpha, side in zip(LAYER_WEIGHTS, sides, strict=True)]
    maps = [
        weight * functional.interpolate(mean.reshape(1, -1, side, side), max(sides))[0]
        for weight, mean, side in zip(weights, means, sides, strict=True)
    ]
    return torch.stack(maps).sum(dim=0) / sum(weights)


def attend(study: Study, text: str, seed: int) -> dict[str, Any]:
    noise, job = oracle_noise(study.pipe, text, seed=seed), make_job(study.pipe, text, seed)
    tokens, weights = list(job.tokens[0].values()), noise.token_weights[0]
    words = slice(1, 1 + len(tokens))
    with borrowed(job.model):
        objective = AttentionObjective(job, noise.settings)
        attention = (objective.attention(z.float()) for z in (noise.initial, noise.latents))
        maps = [token_maps(layers, len(weights))[words].tolist() for layers in attention]
    return {"tokens": tokens, "weights": weights[words].tolist(), "maps": maps}


def measure(study: Study) -> dict[str, Any]:
    caption = (
        f"1 sample, seed 0; {study.settings}. Eq. 11 for CLIP's tokens at the three taps, weighted "
        "as in Eq. 12; a bar is its map's mean. The paper does not describe its Figure 3; this "
        "one is ours."
    )
    found: dict[str, Any] = study.probe(attend, text=study.setup.example, seed=0)
    return found | {"caption": study.caption(caption)}


def draw(data: dict[str, Any]) -> Figure:
    tokens, maps = data["tokens"], 100 * np.array(data["maps"])
    figure = sheet(
        "Figure 3. Attention to each token, before and after", data["caption"], (10, 5.6)
    )
    grid = figure.add_gridspec(3, len(tokens), height_ratios=(1, 1, 2.2))
    for row, label in enumerate(ROWS):
        for column, token in enumerate(tokens):
            axes = figure.add_subplot(grid[row, column], xticks=[], yticks=[])
            shown = axes.imshow(maps[row, column], cmap="cividis", vmin=0, vmax=maps.max())
            axes.set(title="" if row else token, ylabel="" if column else label)
    figure.colorbar(shown, ax=figure.axes, label="Attention (%)", aspect=12, pad=0.01)
    axes, places = figure.add_subplot(grid[2, :]), np.arange(len(tokens))
    for shares, label, color, shift in zip(
        maps.mean(axis=(2, 3)), ROWS, (GREY, BLUE), (-0.2, 0.2), strict=True
    ):
        axes.bar(places + shift, shares, 0.4, color=color, label=label)
    names = [
        f"{token}\n{weight:.2f}" for token, weight in zip(tokens, data["weights"], strict=True)
    ]
    axes.set_xticks(places, names)
    axes.set(
        xlabel="Token, and its weight",
        ylabel="Share of attention (%)",
        xlim=(-0.5, len(tokens) - 0.5),
    )
    axes.margins(y=0.2)
    axes.legend(ncols=2, loc="upper left")
    return figure
