"""Scenes of the shapes world: where the shapes go, and their pixels."""

import random
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from oracle_repro.miniature.language import COLORS, Request

IMAGE_SIZE = 64
CELL = 4  # pixels per latent position; shapes sit on this lattice, which makes them quick to learn
SIZES = (16, 20)

BACKGROUND = (40, 40, 40)
PALETTE = {
    "red": (230, 45, 45),
    "green": (45, 200, 60),
    "blue": (50, 100, 245),
    "yellow": (240, 220, 45),
    "purple": (190, 55, 220),
    "white": (240, 240, 240),
}


@dataclass(frozen=True)
class Figure:
    """One shape in a square box whose top left corner is (x, y)."""

    shape: str
    color: str
    x: int
    y: int
    size: int


@cache
def stencil(shape: str, width: int, height: int) -> NDArray[np.float64]:
    """The share of each pixel that the shape covers when it fills a box of this size."""
    fine = 4
    y, x = np.meshgrid(
        *[(np.arange(n * fine) + 0.5) / (n * fine) * 2 - 1 for n in (height, width)], indexing="ij"
    )
    radius = np.hypot(x, y)
    inside = {
        "circle": radius <= 1,
        "square": np.ones_like(x, dtype=bool),
        "triangle": np.abs(x) <= (y + 1) / 2,
        "cross": np.minimum(np.abs(x), np.abs(y)) <= 0.35,
        "ring": (radius <= 1) & (radius >= 0.55),
    }[shape]
    return np.asarray(inside.reshape(height, fine, width, fine).mean(axis=(1, 3)))


def render(figures: Iterable[Figure]) -> NDArray[np.uint8]:
    """The scene as a (64, 64, 3) image."""
    image = np.full((IMAGE_SIZE, IMAGE_SIZE, 3), BACKGROUND, dtype=np.float64)
    for f in figures:
        patch = image[f.y : f.y + f.size, f.x : f.x + f.size]
        patch += stencil(f.shape, f.size, f.size)[..., None] * (PALETTE[f.color] - patch)
    return image.round().astype(np.uint8)


def are_apart(a: Figure, b: Figure) -> bool:
    return max(a.x - b.x - b.size, b.x - a.x - a.size, a.y - b.y - b.size, b.y - a.y - a.size) > 0


def clear_relation(a: Figure, b: Figure) -> str | None:
    """Where `a` is as seen from `b`, or None if the offset is too diagonal to name."""
    dx, dy = a.x - b.x + (a.size - b.size) / 2, a.y - b.y + (a.size - b.size) / 2
    if abs(dx) >= 1.5 * abs(dy):
        return "left of" if dx < 0 else "right of"
    if abs(dy) >= 1.5 * abs(dx):
        return "above" if dy < 0 else "below"
    return None


def random_scene(request: Request, rng: random.Random) -> list[Figure]:
    """Exactly the figures asked for, with all that the request leaves open drawn at random."""
    wanted = []
    for subject in request.subjects:
        look = (subject.shape, subject.color or rng.choice(COLORS), rng.choice(SIZES))
        wanted += [look] * subject.count

    def corner(size: int) -> int:
        return rng.randrange(0, IMAGE_SIZE - size + 1, CELL)

    while True:
        figures = [Figure(shape, color, corner(n), corner(n), n) for shape, color, n in wanted]
        if all(are_apart(a, b) for a, b in combinations(figures, 2)) and (
            request.relation is None or clear_relation(*figures) == request.relation
        ):
            return figures
