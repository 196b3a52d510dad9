"""Colour saturation, which the paper says that Euclidean steps raise."""

from collections.abc import Sequence

import torch
from PIL.Image import Image
from torch import Tensor

from oracle_repro.metrics.base import Metric
from oracle_repro.metrics.pixels import to_tensor
from oracle_repro.prompts.prompt import Prompt


def saturation(pixels: Tensor) -> Tensor:
    """The mean over pixels of HSV's S = (max − min) / max. Black has 0."""
    lowest, highest = pixels.aminmax(dim=0)
    return ((highest - lowest) / highest.where(highest > 0, 1)).mean()


class Saturation(Metric):
    name, label = "saturation", "Saturation"
    unit, scale = "per cent", 100.0
    higher_is_better, limits = None, (0, 1)

    def measure_batch(self, images: Sequence[Image], prompts: Sequence[Prompt]) -> Tensor:
        return torch.stack([saturation(to_tensor(image)) for image in images])
