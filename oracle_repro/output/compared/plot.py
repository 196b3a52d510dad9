"""Quality against cost, or against a setting that was swept."""

import io
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator
from matplotlib.transforms import ScaledTranslation, Transform

from oracle_repro.comparing.request import check_plot_name
from oracle_repro.engine.store.files import Record
from oracle_repro.errors import choose
from oracle_repro.metrics.diversity import DIVERSITY
from oracle_repro.output.compared.page import label_of
from oracle_repro.output.compared.points import ALL_TURNS, Point, points_of, shows_gains
from oracle_repro.output.compared.records import frontier
from oracle_repro.output.formats import visible
from oracle_repro.output.picture import STYLE
from oracle_repro.prompts.pairing.listing import counted
from oracle_repro.writing import replacing

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe-Ito
MARKERS = (*"osDP*<>p^vXhd", (6, 1, 0), (4, 1, 0), "+", "x", "1", "2")  # a tuple is a star
GREY = "#777777"  # of the controls


@contextmanager
def styled() -> Iterator[None]:
    own = {"font.size": 9, "legend.frameon": False, "pdf.fonttype": 42}
    with rc_context(STYLE | own), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


class Plot(Figure):
    def _repr_png_(self) -> bytes:
        """So that a notebook shows it, even where pyplot was never imported."""
        write_plot(self, file := io.BytesIO(), "png")
        return file.getvalue()


def draw_series(axes: Axes, points: list[Point], style: Record, place: Transform) -> Any:
    points = sorted(points, key=lambda point: point.x)
    xs, ys = [point.x for point in points], [point.y for point in points]
    lows, highs = zip(*(point.ends for point in points), strict=True)
    axes.vlines(xs, lows, highs, style["color"], lw=1, alpha=0.6, zorder=1, transform=place)
    fill = "white" if any(point.optimised for point in points) else style["color"]
    line = ("--" if points[0].is_control else "-") if points[1:] else "none"
    shape: Record = {"markerfacecolor": fill, "markersize": 6, "linestyle": line, "linewidth": 1.2}
    return axes.plot(xs, ys, transform=place, **style | shape)[0]


def make_room(axes: Axes, share: float) -> None:
    """Squeezes what is drawn into this share of the width, and shades the rest."""
    (left, right), scale = axes.get_xlim(), axes.xaxis.get_transform()
    low, high = scale.transform(np.array([left, right]))
    (end,) = scale.inverted().transform(np.array([low + (high - low) / share]))
    axes.set_xticks([tick for tick in axes.get_xticks() if left <= tick <= right])
    axes.set_xlim(left, end)
    axes.axvspan(right, end, color="#f2f2f2", zorder=-2)
    axes.text((1 + share) / 2, -0.03, "not swept", ha="center", va="top", transform=axes.transAxes)


def draw_points(axes: Axes, points: list[Point], styles: dict[str, Record], is_sweep: bool) -> Any:
    """In a sweep, the series stand side by side, and those that it leaves alone at the right."""
    series = {name: own for name in styles if (own := [p for p in points if p.series == name])}
    fixed = [name for name, own in series.items() if own[0].x is None]
    moving, handles = [name for name in series if name not in fixed], {}
    x = next((point.x for point in points if point.x is not None), 1)
    axes.update_datalim([(x if p.x is None else p.x, y) for p in points for y in (p.y, *p.ends)])
    axes.margins(x=0.08)
    axes.autoscale_view()
    axes.autoscale(False)

    def shifted(by: float) -> Transform:
        return axes.transData + ScaledTranslation(by / 72, 0, axes.figure.dpi_scale_trans)

    for index, name in enumerate(moving):
        if name == ALL_TURNS:  # they all cost one run, and would hide one another
            for number, point in enumerate(series[name], start=1):
                handles[name] = draw_series(axes, [point], styles[name], shifted(3 * number))
        else:
            place = shifted(is_sweep * 4 * (index - (len(moving) - 1) / 2))
            handles[name] = draw_series(axes, series[name], styles[name], place)
    if fixed:
        share, place = max(0.5, 1 - 0.07 * (len(fixed) + 1)), axes.get_yaxis_transform()
        make_room(axes, share)
        for index, name in enumerate(fixed, start=1):
            at = share + (1 - share) * index / (len(fixed) + 1)
            handles[name] = draw_series(axes, [series[name][0]._replace(x=at)], styles[name], place)
    return handles


def draw_frontier(axes: Axes, points: list[Point], sign: int) -> Any:
    marks = frontier([(point.x, sign * point.y) for point in points])
    best = sorted((point.x, point.y) for point, mark in zip(points, marks, strict=True) if mark)
    best.append((max(point.x for point in points), best[-1][1]))
    return axes.step(*zip(*best, strict=True), where="post", color="#fbeea0", lw=6, zorder=0)[0]


def place_values(axes: Axes, points: list[Point], is_sweep: bool) -> list[Point]:
    """Numbers that span a wide range get a logarithmic axis, and other values a place each."""
    xs = [point.x for point in points if point.x is not None]
    if not all(type(x) in (int, float) for x in xs):
        names = list(dict.fromkeys(map(str, xs)))
        axes.set_xticks(
            range(len(names)), [textwrap.fill(visible(x), 16, max_lines=3) for x in names]
        )
        return [p if p.x is None else p._replace(x=names.index(str(p.x))) for p in points]
    if xs and min(xs) > 0 and max(xs) / min(xs) >= 8:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if max(xs) / min(xs) < 500 else (1,))
        )
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}"))
        axes.set_xticks([], minor=True)
    if is_sweep and len(set(xs)) <= 8:
        axes.set_xticks(sorted(set(xs)), [f"{x:g}" for x in sorted(set(xs))])
    return points


def styles_of(points: list[Point]) -> dict[str, Record]:
    """Every series has its own marker too, so that the plot needs no colour."""
    colours, markers, greys = cycle(COLOURS), cycle(MARKERS), cycle("xXvd^h")
    return {
        name: {"color": GREY, "marker": next(greys)}
        if is_control
        else {"color": next(colours), "marker": next(markers)}
        for name, is_control in dict.fromkeys((p.series, p.is_control) for p in points)
    }


def caption(data: Record, points: list[Point]) -> str:
    parts = ["Bars are 95% intervals" + ", paired by prompt and seed" * shows_gains(data) + "."]
    if not data["swept"]:
        parts.append("The frontier is the best mean at each cost or less.")
        if any(point.series == ALL_TURNS for point in points):
            parts.append("The random turns all cost 1, and are drawn apart.")
    if any(point.optimised for point in points):
        parts.append("† A hollow mark is in a metric that the method optimised.")
    return " ".join([*parts, data["note"] or ""])


def draw_comparison(data: Record, metric: str | None = None) -> Figure:
    """A row of panels for each model and prompt set, and a column for each metric."""
    known = dict.fromkeys(cell["metric"] for cell in data["cells"])
    metrics = [name for name in data["metrics"] if name != DIVERSITY]
    if metric is not None:
        choose("metric", metric, known)
        metrics = [metric]
    panels: dict[tuple[str, str, str], list[Point]] = {}
    for group in data["groups"]:
        size = f"{counted(group['count'], 'prompt')} × {counted(group['seeds'], 'seed')}"
        for name in metrics:
            panel = f"{group['name']} on {group['prompts']}", size, name
            panels.setdefault(panel, []).extend(points_of(data, group, name))
    every = [point for points in panels.values() for point in points]
    styles, handles, count = styles_of(every), dict[str, Any](), len(panels)
    across = 2 if (wanted := len(metrics) if metrics[1:] else count) == 4 else min(wanted, 3)
    down, width = -(-count // across), max(6.0, 4.2 * across)
    with styled():
        figure = Plot(figsize=(width, 3.3 * down + 1.2 + 0.1 * len(styles)), layout="constrained")
        for number, ((where, size, name), found) in enumerate(panels.items(), start=1):
            axes = figure.add_subplot(down, across, number)
            points = place_values(axes, found, bool(data["swept"]))
            if shows_gains(data):
                axes.axhline(0, color="#cccccc", linewidth=0.8, zorder=-1)
            handles = draw_points(axes, points, styles, bool(data["swept"])) | handles
            better = data["metrics"].get(name, {}).get("higher_is_better")
            if points and not data["swept"]:
                handles["Frontier"] = draw_frontier(axes, points, -1 if better is False else 1)
            quality = label_of(data, name) + f", minus {data['against']}" * shows_gains(data)
            quality += " (lower is better)" * (better is False)
            axes.set_title(textwrap.fill(visible(f"{where}, {size}"), 55, max_lines=3), fontsize=9)
            axes.set_xlabel(data["swept"] or "Cost in runs; a plain image is 1")
            axes.set_ylabel(textwrap.fill(visible(quality), 45, max_lines=3))
        handles = {name: handles[name] for name in (*styles, "Frontier") if name in handles}
        marked = {point.series for point in every if point.optimised}
        names = [textwrap.fill(visible(x) + "†" * (x in marked), 42, max_lines=3) for x in handles]
        columns = max(1, min(len(names), int(width * 13 // (max(map(len, names), default=0) + 8))))
        figure.legend(handles.values(), names, loc="outside upper center", ncols=columns)
        figure.supxlabel(
            textwrap.fill(caption(data, every), int(16 * width)), fontsize=8, color="#444"
        )
    return figure


def write_plot(figure: Figure, file: BinaryIO, form: str) -> None:
    with styled():
        figure.savefig(file, format=form, dpi=150)


def save_plot(figure: Figure, path: Path) -> None:
    check_plot_name(path)
    with replacing(path) as file:
        write_plot(figure, file, path.suffix[1:].lower())
