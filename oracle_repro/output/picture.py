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


def mark(axes: Axes, right: bool | None) -> None:
    """Under the picture, so that it hides none of it."""
    if right is not None:
        text, color = ("✓ right", "#00714f") if right else ("✗ wrong", "#b34700")
        place: Any = {"xycoords": "axes fraction", "textcoords": "offset points", "ha": "center"}
        axes.annotate(text, (0.5, 0), (0, -3), va="top", color=color, weight="bold", **place)


def draw_weights(axes: Axes, tokens: Sequence[str], weights: Sequence[float]) -> None:
    crowded = len(tokens) * max(map(len, tokens), default=0) > 45
    axes.bar(range(len(tokens)), weights, color=INK)
    axes.set_xticks(range(len(tokens)), tokens, rotation=90 if crowded else 0)
    axes.tick_params(axis="x", labelsize=min(10, 400 / max(len(tokens), 1)))
    axes.set(title="Token weights (Eq. 5)", ylim=(0, 3.1), xmargin=0.01)


def draw_trace(axes: Axes, objective: Sequence[float], title: str) -> None:
    axes.plot(objective, marker="o", markersize=3, color=INK)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(title=title, xlabel="Evaluation; the last is of the result")


def footer(record: Mapping[str, Any]) -> str:
    cost = record["cost"]
    run = [record["model"], f"seed {record['seed']}"]
    run += [f"η = {record['eta']:g}", f"N = {record['steps']}"] if "eta" in record else []
    run += [f"guidance {record['sampling']['guidance_scale']:g}"]
    spent = [f"{cost['runs']:.2f} runs", f"{cost['seconds']:.2f} s for the noise"]
    spent += [f"{cost['peak_bytes'] / 2**30:.1f} GiB at peak"]
    spent += [f"{count} × {network}" for network, count in cost["evaluations"].items()]
    lines = [", ".join(run), ", ".join(spent)]
    for key, name in [
        ("subjects", "Subjects"),
        ("optimised_metrics", "Optimised"),
        ("blanked", "Blanked by the safety checker"),
    ]:
        if record.get(key):
            lines.append(f"{name}: {', '.join(record[key])}")
    return "\n".join(textwrap.fill(line, 130) for line in [*lines, record["note"]] if line)


def draw_comparison(
    gaussian: Image, optimised: Image, record: Mapping[str, Any], path: Path
) -> None:
    with rc_context(STYLE), warnings.catch_warnings():
        # The font lacks many scripts. The prompt is whole in run.json.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        heights = (1.8, 1) if record["objective"] else (1,)
        figure = Figure(figsize=(9, 8.2 if record["objective"] else 5.8), layout="constrained")
        rows = figure.add_gridspec(len(heights), 1, height_ratios=heights)
        top, *bottom = (figure.add_subfigure(rows[i]) for i in range(len(heights)))
        titles, rights = ("gaussian", record["method"]), record["right"] or (None, None)
        for axes, image, title, right in zip(
            top.subplots(1, 2), (gaussian, optimised), titles, rights, strict=True
        ):
            mark(axes, right)
            axes.imshow(image)
            axes.set_title(title)
            axes.set_axis_off()
        if "tokens" in record:
            ratio = max(1, len(record["tokens"]) / 25)
            left, right = bottom[0].subplots(1, 2, width_ratios=(ratio, 1))
            draw_weights(left, record["tokens"], record["token_weights"])
            draw_trace(right, record["objective"], record["objective_name"])
        elif bottom:
            draw_trace(bottom[0].subplots(), record["objective"], record["objective_name"])

        figure.suptitle(textwrap.fill(record["prompt"], 80, max_lines=3) or "(empty prompt)")
        figure.supxlabel(footer(record), fontsize=9)
        figure.savefig(path, dpi=130)
