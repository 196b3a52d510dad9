"""Fréchet distance and Vendi on DINOv2's features, as Stein et al. (2023) define them."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn import functional

from oracle_repro.metrics.base import Metric
from oracle_repro.metrics.checkpoints import load_published, place
from oracle_repro.metrics.coco import CocoFrechet
from oracle_repro.metrics.pixels import IMAGENET, normalise, squashed
from oracle_repro.metrics.vendi import Diversity
from oracle_repro.prompts.prompt import Prompt

SIDE, PATCH = 224, 14


def shrink_positions(table: Tensor, side: int) -> Tensor:
    """The position table for side × side patches. It has the class token's entry first.

    DINOv2's own code, on which the published figures rest, samples the grid as if it had 0.1
    patches more. transformers does not, which moves an image's features by up to 3%.
    """
    trained = math.isqrt(table.shape[1] - 1)
    grid = table[:, 1:].mT.reshape(1, -1, trained, trained)
    grid = functional.interpolate(grid, scale_factor=(side + 0.1) / trained, mode="bicubic")
    return torch.cat([table[:, :1], grid.flatten(2).mT], dim=1)


class Dinov2Features(Metric):
    """The class token after the last norm, of the whole image squashed to 224 × 224."""

    @cached_property
    def network(self) -> Any:
        from transformers import Dinov2Model

        network = load_published(Dinov2Model, self.sources[0])
        table = network.embeddings.position_embeddings
        table.data = shrink_positions(table.data, SIDE // PATCH)
        return place(network, self.device, self.dtype)

    def identity(self) -> list[str]:
        return self.networks()

    def measure_batch(self, images: Sequence[Image], prompts: Sequence[Prompt]) -> Tensor:
        inputs = torch.stack([normalise(squashed(image, SIDE), IMAGENET) for image in images])
        features: Tensor = self.network(inputs.to(self.device, self.dtype)).pooler_output
        return features


class FrechetDinov2(Dinov2Features, CocoFrechet):
    name, label = "fd-dinov2", "FD (DINOv2)"
    sources = ("dinov2-large",)


class FrechetDinov2Small(FrechetDinov2):
    name, label = "fd-dinov2-small", "FD (DINOv2 small)"
    sources = ("dinov2-small",)


class VendiDinov2(Dinov2Features, Diversity):
    name, label = "vendi-dinov2", "Vendi (DINOv2)"
    sources = ("dinov2-large",)


class VendiDinov2Small(VendiDinov2):
    name, label = "vendi-dinov2-small", "Vendi (DINOv2 small)"
    sources = ("dinov2-small",)
