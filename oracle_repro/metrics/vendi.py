"""The Vendi score (Friedman and Dieng 2023): the effective number of different images."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL.Image import Image, Resampling
from torch import Tensor, nn

from oracle_repro.metrics.base import Metric, Rows
from oracle_repro.metrics.checkpoints import load_network, place
from oracle_repro.metrics.pixels import centre_square, in_threads
from oracle_repro.prompts.prompt import Prompt

INCEPTION_SIDE = 299


def vendi(features: Rows) -> float:
    """exp of the entropy of the eigenvalues of K / n, where K holds the features' cosines."""
    lengths = np.linalg.norm(features := features.astype(float), axis=1, keepdims=True)
    x = features / np.where(lengths > 0, lengths, 1)
    # XᵀX has the same eigenvalues as K, but for zeros, so the smaller of the two will do.
    shares = np.linalg.eigvalsh(x @ x.T if len(x) < x.shape[1] else x.T @ x) / len(x)
    return math.exp(-sum(share * math.log(share) for share in shares if share > 0))


class Diversity(Metric):
    """Vendi over the whole set, on the features that a subclass gives."""

    unit = "effective number of images"
    per_image, limits = False, (1, math.inf)

    def summarise(self, rows: Rows, prompts: Sequence[Prompt]) -> float:
        return vendi(rows)


class Vendi(Diversity):
    """On vendi-score's default features."""

    name, label = "vendi", "Vendi"
    sources = ("inception-imagenet",)
    packages = ("torchvision",)

    @cached_property
    def network(self) -> Any:
        from torchvision.models import Inception3

        network = load_network(
            lambda: Inception3(transform_input=True, init_weights=False), self.sources[0]
        )
        network.fc = nn.Identity()
        return place(network, self.device, self.dtype)

    def measure_batch(self, images: Sequence[Image], prompts: Sequence[Prompt]) -> Tensor:
        # vendi-score leaves out ImageNet's normalisation, so this does too.
        inputs = in_threads(lambda x: centre_square(x, INCEPTION_SIDE, Resampling.BILINEAR), images)
        features: Tensor = self.network(torch.stack(inputs).to(self.device, self.dtype))
        return features
