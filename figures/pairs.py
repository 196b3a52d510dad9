"""Figure 1: Gaussian noise beside Oracle's, on fixed prompts and seeds."""

import textwrap
from dataclasses import dataclass

from matplotlib.figure import Figure
from PIL.Image import Image

from figures.study import PAIR, Study
from figures.style import sheet, show_image
from oracle_repro.metrics.miniature import rights
from oracle_repro.output.picture import mark
from oracle_repro.prompts.prompt import Prompt


@dataclass(frozen=True)
class Pairs:
    title: str
    caption: str
    texts: list[str]
    images: dict[str, list[Image]]
    is_miniature: bool


def pairs_of(study: Study, title: str, texts: tuple[str, ...]) -> Pairs:
    chosen = list(texts[: study.limit])
    result = study.run([Prompt(text) for text in chosen])
    images = {PAIR[arm.row].label: [s.image() for s in arm.stored()] for arm in result.arms}
    caption = (
        f"{len(chosen)} pairs, each from one seed; {study.settings}. Prompts and seeds were fixed "
        "before looking."
    ) + " The judge marks each image." * study.traits.miniature
    return Pairs(title, study.caption(caption), chosen, images, study.traits.miniature)


def measure(study: Study) -> Pairs:
    return pairs_of(
        study, "Figure 1. The same seed, without and with Oracle", study.setup.first_pairs
    )


def draw(data: Pairs) -> Figure:
    figure = sheet(data.title, data.caption, (10, 4.9))
    grid = figure.subplots(2, len(data.texts), squeeze=False)
    for row, (label, images) in zip(grid, data.images.items(), strict=True):
        for axes, image, text in zip(row, images, data.texts, strict=True):
            show_image(axes, image)
            for right in (data.is_miniature and rights([image], text)) or ():
                mark(axes, right)
        row[0].set_ylabel(label, fontsize=10)
    for axes, text in zip(grid[0], data.texts, strict=True):
        axes.set_title(textwrap.fill(text, 22), fontsize=8.5)
    return figure
