"""Whether a scorer reads text. With a wrong tokenizer or layout it still gives plausible scores."""

from itertools import product

import numpy as np
import PIL.Image
from PIL import ImageDraw
from PIL.Image import Image

from oracle_repro.errors import ModelUnavailableError
from oracle_repro.metrics.base import Metric
from oracle_repro.prompts.prompt import Prompt

SIDE, MARGIN = 448, 80
COLOURS, SHAPES = ("red", "green", "blue"), ("circle", "square", "triangle")
# Of the comparisons. A scorer that reads nothing wins half, and this many about once in 500 times.
ENOUGH = 0.8


def picture(colour: str, shape: str) -> Image:
    draw = ImageDraw.Draw(image := PIL.Image.new("RGB", (SIDE, SIDE), "white"))
    near, far = MARGIN, SIDE - MARGIN
    if shape == "triangle":
        draw.polygon([(near, far), (SIDE // 2, near), (far, far)], colour)
    else:
        (draw.ellipse if shape == "circle" else draw.rectangle)((near, near, far, far), colour)
    return image


def check_captions(metric: Metric) -> str:
    """Sets each of nine plain images' own caption against each of the others'."""
    kinds = list(product(COLOURS, SHAPES))
    images = [picture(*kind) for kind in kinds]
    captions = (Prompt(f"a {colour} {shape} on a white background") for colour, shape in kinds)
    # As (captions, images).
    scores = np.stack([metric.measure(images, [text] * len(images))[:, 0] for text in captions])
    won, count = int((scores.diagonal() > scores).sum()), scores.size - len(scores)
    found = f"prefers a plain image's own caption to a wrong one in {won} of {count} cases"
    if won < ENOUGH * count:
        raise ModelUnavailableError(
            f"{metric.name} {found}, where a sound scorer does so in nearly all. Its weights, its "
            "tokenizer or its preprocessing is loaded wrongly, so its scores would mean nothing. "
            "Check any copies of your own, and the versions of transformers and open_clip."
        )
    return found
