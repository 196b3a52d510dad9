"""What lies in each patch of a scene: a side task that speeds a small transformer's learning."""

from collections.abc import Sequence

import torch
from torch import Tensor

from oracle_repro.miniature.language import COLORS, SHAPES
from oracle_repro.miniature.scenes import CELL, IMAGE_SIZE, SIZES, Figure

PATCH = 2 * CELL
SIDE = IMAGE_SIZE // PATCH
QUESTIONS, ANSWERS = 5, 8


def poses(figures: Sequence[Figure]) -> Tensor:
    """(questions, rows, columns): the shape, colour and size of a figure that touches the patch,
    and the patch's two offsets from its corner. Each counts from 1; 0 is the background."""
    labels = torch.zeros(QUESTIONS, SIDE, SIDE)
    for f in figures:
        look = [SHAPES.index(f.shape), COLORS.index(f.color), SIZES.index(f.size)]
        for row in range(f.y // PATCH, (f.y + f.size - 1) // PATCH + 1):
            for column in range(f.x // PATCH, (f.x + f.size - 1) // PATCH + 1):
                offsets = [
                    (PATCH * i - start) // CELL + 1 for i, start in [(row, f.y), (column, f.x)]
                ]
                labels[:, row, column] = 1 + torch.tensor(look + offsets)
    return labels
