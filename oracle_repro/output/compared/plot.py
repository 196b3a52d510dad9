"""Quality against cost, or against a setting that was swept."""

import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator

from oracle_repro.comparing.request import check_plot_name
from oracle_repro.engine.store.files import Record
from oracle_repro.errors import choose
from oracle_repro.metrics.diversity import DIVERSITY
from oracle_repro.output.compared.page import label_of, of_group
from oracle_repro.output.compared.records import frontier
from oracle_repro.output.formats import visible
from oracle_repro.output.picture import STYLE
from oracle_repro.prompts.pairing.listing import counted
from oracle_repro.writing import replacing

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe-Ito
GREY = "#777777"  # of the controls
TURN, SEARCH = "random-rotation", "best-of-n"


class Point(NamedTuple):
    series: str
    x: Any  # None: it does not depend on the setting that is swept
    y: float
    ends: list[float]
    optimised: bool
    is_control: bool


@contextmanager
def styled() -> Iterator[None]:
    own = {"font.size": 9, "legend.frameon": False, "pdf.fonttype": 42}
    with rc_context(STYLE | own), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def shows_gains(data: Record) -> bool:
    """Gains over different rows would not share a zero."""
    return len({gain["against"] for gain in data["gains"]}) == 1


def points_of(data: Record, group: Record, metric: str) -> Iterator[Point]:
    levels, gains = (
        {x["label"]: x for x in of_group(data[kind], group) if x["metric"] == metric}
        for kind in ("cells", "gains")
    )
    turned = [x for x in of_group(data["controls"], group) if x["control_method"] == TURN]
    for cost in of_group(data["costs"], group):
        if not (cell := levels.get(label := cost["label"])) or not cost["runs"]:
            continue
        y, ends = cell["value"], cell["interval"]
        if shows_gains(data):
            if label != data["gains"][0]["against"] and label not in gains:
                continue
            y, ends = (
                (gains[label]["value"], gains[label]["interval"]) if label in gains else (0, None)
            )
        places = [(cost["method"], cost["sweep"] if data["swept"] else cost["runs"])]
        if cost["control"] and cost["id"] == TURN:
            own = [
                (f"Random turn, as far as {x['method']}", x["sweep"])
                for x in turned
                if x["against"] == label
            ]
            places = own if data["swept"] else [("Random turn", cost["runs"])]
        elif cost["control"] and cost["id"] == SEARCH:
            name = label if data["swept"] else " ".join(["Best of n", *label.split()[3:]])
            places = [(name, places[0][1])]
        for index, (series, x) in enumerate(places):
            if (series, x) not in places[:index]:
                yield Point(series, x, y, ends or [y, y], cell["optimised"], cost["control"])


def draw_series(axes: Axes, points: list[Point], style: Record, is_joined: bool) -> Any:
    if points[0].x is None:
        axes.axhspan(*points[0].ends, color=style["color"], alpha=0.1, linewidth=0)
        return axes.axhline(points[0].y, color=style["color"], linestyle=style["dashes"], lw=1.2)
    points = sorted(points, key=lambda point: point.x)
    xs, ys = [point.x for point in points], [point.y for point in points]
    lows, highs = zip(*(point.ends for point in points), strict=True)
    axes.vlines(xs, lows, highs, style["color"], linewidth=1)
    fill = "white" if any(point.optimised for point in points) else style["color"]
    line = ("--" if points[0].is_control else "-") if is_joined and points[1:] else "none"
    shape = {"color": style["color"], "marker": style["marker"], "markerfacecolor": fill}
    return axes.plot(xs, ys, linestyle=line, linewidth=1.2, markersize=5.5, **shape)[0]


def draw_frontier(axes: Axes, points: list[Point], sign: int) -> Any:
    marks = frontier([(point.x, sign * point.y) for point in points])
    best = sorted((point.x, point.y) for point, mark in zip(points, marks, strict=True) if mark)
    best.append((max(point.x for point in points), best[-1][1]))
    return axes.step(*zip(*best, strict=True), where="post", color="#f0e442", lw=5, zorder=0)[0]


def place_values(axes: Axes, points: list[Point], is_sweep: bool) -> list[Point]:
    """Numbers that span a wide range get a logarithmic axis, and other values a place each."""
    xs = [point.x for point in points if point.x is not None]
    if not all(type(x) in (int, float) for x in xs):
        names = list(dict.fromkeys(map(str, xs)))
        axes.set_xticks(
            range(len(names)), [textwrap.fill(visible(x), 16, max_lines=3) for x in names]
        )
        axes.set_xlim(-0.4, len(names) - 0.6)
        return [p if p.x is None else p._replace(x=names.index(str(p.x))) for p in points]
    if xs and min(xs) > 0 and max(xs) / min(xs) >= 8:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if max(xs) / min(xs) < 500 else (1,))
        )
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}"))
        axes.set_xticks([], minor=True)
    if is_sweep and len(set(xs)) <= 6:
        axes.set_xticks(sorted(set(xs)), [f"{x:g}" for x in sorted(set(xs))])
    return points


def styles_of(points: list[Point]) -> dict[str, Record]:
    """Every series has its own marker too, so that the plot needs no colour."""
    colours, markers, greys = cycle(COLOURS), cycle("osD^vP<>hp"), cycle("xX*d+1")
    dashes = cycle([":", "-.", "--"])
    return {
        name: {"color": GREY, "marker": next(greys), "dashes": next(dashes)}
        if is_control
        else {"color": next(colours), "marker": next(markers), "dashes": "-"}
        for name, is_control in dict.fromkeys((p.series, p.is_control) for p in points)
    }


def caption(data: Record, points: list[Point]) -> str:
    parts = [
        "Bars and bands are 95% intervals" + ", paired by prompt and seed." * shows_gains(data)
    ]
    parts[0] += "" if shows_gains(data) else "."
    parts += ["† and a hollow mark: the method optimised that metric."] * any(
        p.optimised for p in points
    )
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
    across = min(len(metrics) if metrics[1:] else count, 3 if len(metrics) != 4 else 2)
    down, width = -(-count // across), max(6.0, 4.2 * across)
    with styled():
        figure = Figure(figsize=(width, 3.3 * down + 1.2 + 0.1 * len(styles)), layout="constrained")
        for number, ((where, size, name), found) in enumerate(panels.items(), start=1):
            axes = figure.add_subplot(down, across, number)
            points = place_values(axes, found, bool(data["swept"]))
            for series, style in styles.items():
                if own := [point for point in points if point.series == series]:
                    handle = draw_series(axes, own, style, series != "Random turn")
                    handles.setdefault(series, handle)
            better = data["metrics"].get(name, {}).get("higher_is_better")
            if points and not data["swept"]:
                handles["Frontier"] = draw_frontier(axes, points, -1 if better is False else 1)
            if shows_gains(data):
                axes.axhline(0, color="#cccccc", linewidth=0.8, zorder=-1)
            quality = label_of(data, name) + f", minus {data['against']}" * shows_gains(data)
            quality += " (lower is better)" * (better is False)
            axes.set_title(textwrap.fill(visible(f"{where}, {size}"), 55, max_lines=3), fontsize=9)
            axes.set_xlabel(data["swept"] or "Cost in runs; a plain image is 1")
            axes.set_ylabel(textwrap.fill(visible(quality), 45, max_lines=3))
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
