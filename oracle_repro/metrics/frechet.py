"""The Fréchet distance between the Gaussians that fit two sets of features."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL.Image import Image

from oracle_repro.errors import InputError
from oracle_repro.images import read_images
from oracle_repro.metrics.base import Metric, Rows
from oracle_repro.prompts.pairing.listing import list_images
from oracle_repro.prompts.prompt import Prompt


@dataclass(frozen=True)
class Gaussian:
    mean: Rows
    root: Rows  # any R whose RᵀR is the covariance

    @classmethod
    def fit(cls, features: Rows) -> "Gaussian":
        centred = (features - features.mean(axis=0)) / np.sqrt(len(features) - 1)
        return cls(features.mean(axis=0), np.asarray(np.linalg.qr(centred, mode="r")))


def frechet_distance(a: Gaussian, b: Gaussian) -> float:
    """‖μa − μb‖² + tr Σa + tr Σb − 2 tr (Σa Σb)^½.

    The last trace is the sum of the singular values of Ra Rbᵀ. Unlike a matrix square root, that
    stays real and accurate when there are fewer images than features.
    """
    spreads = np.sum(a.root**2) + np.sum(b.root**2)
    shared = np.linalg.svdvals(a.root @ b.root.T).sum()
    return max(0.0, float(np.sum((a.mean - b.mean) ** 2) + spreads - 2 * shared))


class Frechet(Metric):
    """The distance from a reference set, on the features that a subclass gives."""

    per_image, higher_is_better = False, False
    limits = (0, math.inf)
    reference_folder: Path | None = None  # of images, in place of the default reference

    @abstractmethod
    def default_reference(self) -> Gaussian: ...

    @abstractmethod
    def default_reference_name(self) -> str: ...

    @cached_property
    def reference(self) -> Gaussian:
        if self.reference_folder is None:
            return self.default_reference()
        return self.fit(read_images(files := self.reference_files()), len(files))

    def reference_files(self) -> list[Path]:
        if (folder := self.reference_folder) is None:
            return []
        if len(files := list_images(folder).files) < 2:
            raise InputError(f"The reference {folder} must hold 2 or more images.")
        return [folder / file for file in files]

    def checkpoints(self) -> list[str]:
        if self.reference_folder is None:
            return [*self.networks(), f"reference {self.default_reference_name()}"]
        images = f"{len(self.reference_files())} images in {self.reference_folder.resolve()}"
        return [*self.networks(), f"reference {images}"]

    def fit(self, images: Iterable[Image], count: int) -> Gaussian:
        return Gaussian.fit(self.measure(images, [Prompt("")] * count))

    def summarise(self, rows: Rows, prompts: Sequence[Prompt]) -> float:
        return frechet_distance(Gaussian.fit(rows), self.reference)
