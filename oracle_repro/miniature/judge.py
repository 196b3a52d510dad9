"""Reads shapes, colours and boxes off the pixels by rule. Nothing here is learned."""

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray
from PIL.Image import Image

from oracle_repro.images import Detection
from oracle_repro.miniature.language import SHAPES
from oracle_repro.miniature.scenes import BACKGROUND, PALETTE, stencil

SIDES = range(12, 27)  # the world's shapes are 16 or 20 pixels wide
MOST_ELONGATION = 1.3
LEAST_OVERLAP = 0.8  # above the overlap of any two different shapes (circle and square: 0.79)
MOST_COLOR_ERROR = 70  # in RGB units; the two closest colours are 149 apart


def color_masks(image: Image | ArrayLike) -> dict[str, NDArray[np.bool_]]:
    """For each colour, the pixels more than half covered by it.

    An edge pixel is a blend of one colour and the background, so a pixel goes to the colour
    whose blends come closest to it.
    """
    pixels = np.asarray(image, dtype=np.float64) - BACKGROUND
    inks = np.array(list(PALETTE.values())) - BACKGROUND
    cover = pixels @ inks.T / (inks**2).sum(-1)
    # Most pixels are background, and need no more thought.
    places = np.unique(np.flatnonzero(cover > 0.5) // len(inks))
    cover = cover.reshape(-1, len(inks))[places].clip(0, 1)
    misses = pixels.reshape(-1, 1, 3)[places] - cover[..., None] * inks
    error = np.sqrt(np.einsum("...c,...c", misses, misses))
    nearest = error.argmin(-1)
    inked = ((cover > 0.5) & (error < MOST_COLOR_ERROR))[np.arange(len(places)), nearest]
    colors = np.full(pixels.shape[:-1], -1)
    colors.flat[places[inked]] = nearest[inked]
    return {color: colors == i for i, color in enumerate(PALETTE)}


def name_shape(mask: NDArray[np.bool_]) -> str | None:
    """The shape that a tightly cropped region has, or None for a blob."""
    height, width = mask.shape
    if height not in SIDES or width not in SIDES:
        return None
    if max(height, width) > MOST_ELONGATION * min(height, width):
        return None

    def overlap(shape: str) -> float:
        ideal = stencil(shape, width, height) >= 0.5
        return float(np.count_nonzero(mask & ideal) / np.count_nonzero(mask | ideal))

    best = max(SHAPES, key=overlap)
    return best if overlap(best) >= LEAST_OVERLAP else None


def detect(image: Image | ArrayLike) -> list[Detection]:
    """Every well-formed shape of one colour in an RGB image with values from 0 to 255."""
    found = []
    for color, mask in color_masks(image).items():
        if not mask.any():
            continue
        regions, _ = scipy.ndimage.label(mask)
        for number, (rows, columns) in enumerate(scipy.ndimage.find_objects(regions), start=1):
            if shape := name_shape(regions[rows, columns] == number):
                box = (columns.start, rows.start, columns.stop, rows.stop)
                found.append(Detection(shape, 1.0, box, color))
    return found
