"""The picture that `oracle-repro generate` writes."""

import textwrap
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL.Image import Image

INK = "#0072b2"
STYLE: Any = {
    "text.parse_math": False,  # a "$" in a prompt is a dollar sign
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
}


def draw_weights(axes: Axes, tokens: Sequence[str], weights: Sequence[float]) -> None:
    crowded = len(tokens) * max(map(len, tokens), default=0) > 45
    axes.bar(range(len(tokens)), weights, color=INK)
    axes.set_xticks(range(len(tokens)), tokens, rotation=90 if crowded else 0)
    axes.tick_params(axis="x", labelsize=min(10, 400 / max(len(tokens), 1)))
    axes.set(title="Token weights (Eq. 5)", ylim=(0, 3.1), xmargin=0.01)


def draw_trace(axes: Axes, objective: Sequence[float]) -> None:
    axes.plot(objective, marker="o", markersize=3, color=INK)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(title="Objective (Eq. 12)", xlabel="Steps taken")


def draw_comparison(
    gaussian: Image, optimised: Image, record: Mapping[str, Any], path: Path
) -> None:
    with rc_context(STYLE), warnings.catch_warnings():
        # The font lacks many scripts. The prompt is whole in run.json.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=(9, 8), layout="constrained")
        rows = figure.add_gridspec(2, 1, height_ratios=(1.8, 1))
        top, bottom = figure.add_subfigure(rows[0]), figure.add_subfigure(rows[1])
        titles = ("Gaussian", record["method"].capitalize())
        for axes, image, title in zip(
            top.subplots(1, 2), (gaussian, optimised), titles, strict=True
        ):
            axes.imshow(image)
            axes.set_title(title)
            axes.set_axis_off()
        ratio = max(1, len(record["tokens"]) / 25)
        left, right = bottom.subplots(1, 2, width_ratios=(ratio, 1))
        draw_weights(left, record["tokens"], record["token_weights"])
        draw_trace(right, record["objective"])

        figure.suptitle(textwrap.fill(record["prompt"], 80, max_lines=3) or "(empty prompt)")
        settings = record["settings"]
        footer = (
            f"{record['model']}, seed {record['seed']}, η = {settings['eta']:g}, "
            f"N = {settings['steps']}, guidance {record['sampling']['guidance_scale']:g}"
        )
        figure.supxlabel("\n".join(filter(None, [footer, record["note"]])), fontsize=9)
        figure.savefig(path, dpi=130)
