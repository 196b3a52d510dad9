"""The one style. The colours are Okabe and Ito's, and every series also has its own marker."""

import textwrap
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL.Image import Image

BLUE, ORANGE, GREEN, PURPLE, GREY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#666666"
SERIES: list[dict[str, Any]] = [
    {"color": BLUE, "marker": "o"},
    {"color": ORANGE, "marker": "s"},
    {"color": GREEN, "marker": "^"},
    {"color": PURPLE, "marker": "D"},
]
BAND: dict[str, Any] = {"color": "#dddddd", "linewidth": 0, "zorder": 0}
NAMES = {"sdxl-turbo": "SDXL-Turbo", "sdxl": "SDXL", "sd3.5-medium": "SD3.5-M"}

STYLE: Any = {
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "lines.markersize": 4,
    "errorbar.capsize": 2,
    "text.parse_math": False,  # a "$" in a prompt is a dollar sign
    "text.usetex": False,
    "pdf.fonttype": 42,  # journals refuse the default Type 3 fonts
    "savefig.dpi": 150,
}


def sheet(title: str, caption: str, size: tuple[float, float]) -> Figure:
    """A figure with a title above, and below it what it was drawn from."""
    figure = Figure(figsize=size)
    figure.suptitle(title, fontsize=11, fontweight="bold")
    figure.supxlabel(textwrap.fill(caption, int(16.5 * size[0])), fontsize=8, color="#444444")
    return figure


def plain_log(axes: Axes, which: str, ticks: list[float]) -> None:
    """A logarithmic axis with ordinary numbers."""
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    axis.set_ticks(ticks, [f"{tick:,g}" if tick < 1000 else f"{tick:,.0f}" for tick in ticks])
    axis.set_ticks([], minor=True)


def show_image(axes: Axes, image: Image) -> None:
    axes.imshow(image, interpolation="none")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def save(draw: Callable[[Any], Figure], data: Any, stem: Path) -> None:
    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = draw(data)
        figure.savefig(stem.with_suffix(".png"))
        figure.set_layout_engine("none")  # it is laid out now
        figure.savefig(stem.with_suffix(".pdf"), metadata={"CreationDate": None})
