"""The interface that every metric has."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor

from oracle_repro.downloads.fetch import fetch_all
from oracle_repro.downloads.sources import SOURCES
from oracle_repro.errors import InputError, explain_out_of_memory, require
from oracle_repro.images import as_rgb
from oracle_repro.metrics.pixels import centre_square, centre_square_pixels, normalise
from oracle_repro.metrics.random_weights import weights_are_random
from oracle_repro.precision import through
from oracle_repro.prompts.prompt import Prompt

Rows = NDArray[np.float64]  # (images, what the metric keeps of each): a raw score, or features

BATCH_IMAGES = 16
BATCH_PIXELS = 16 * 1024**2


@dataclass(frozen=True)
class Score:
    """A metric's value for a set of images, with all that is needed to know what it means."""

    metric: str
    label: str
    raw: float
    scale: float  # from the raw value to the one that papers print
    unit: str  # of the printed value
    checkpoints: list[str]
    version: int
    n: int
    per_image: list[float] | None  # raw; None for a metric of the whole set

    @property
    def value(self) -> float:
        return self.scale * self.raw


class Metric(ABC):
    """A score of images. Nothing may be downloaded or loaded until the first is measured.

    `measure_batch` gets RGB images with their prompts, and returns (images,) or (images, values).
    An image's values must not depend on the others in its batch. A metric of the whole set returns
    features, sets `per_image` to false, and gives `summarise`.

    >>> class Width(Metric):
    ...     name, label, unit = "width", "Width", "pixels"
    ...
    ...     def measure_batch(self, images, prompts):
    ...         return torch.tensor([image.width for image in images])

    A plain function is a metric too. It gets the prompts as texts:

    >>> def brightness(images, texts):
    ...     return [np.asarray(image).mean() for image in images]
    """

    name: ClassVar[str]  # names its scores in a store; by default, the class's name
    recipe: ClassVar[str] = ""  # of a plain function: tells it from others of its name
    label: ClassVar[str]
    unit: ClassVar[str] = ""
    version: ClassVar[int] = 1  # of its definition, as a `Score` reports it
    sources: ClassVar[tuple[str, ...]] = ()
    packages: ClassVar[tuple[str, ...]] = ()  # of the `metrics` extra
    per_image: ClassVar[bool] = True
    higher_is_better: ClassVar[bool | None] = True
    miniature: ClassVar[bool] = False
    scale: Any = 1.0

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)
        cls.label = vars(cls).get("label", cls.name)

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype

    @abstractmethod
    def measure_batch(self, images: Sequence[Image], prompts: Sequence[Prompt]) -> Tensor:
        """One value, or one row, for each RGB image. A row that holds a score has it first."""

    def summarise(self, rows: Rows, prompts: Sequence[Prompt]) -> float:
        return float(rows[:, 0].mean())

    def check(self, prompts: Sequence[Prompt], sizes: Iterable[tuple[int, int]] = ()) -> None:
        """Refuse, before anything is loaded, images and prompts that the metric cannot score."""
        if len(prompts) < (fewest := 1 if self.per_image else 2):
            raise InputError(f"{self.name} needs {fewest} or more images.")

    def needs(self, prompts: Sequence[Prompt]) -> tuple[str, ...]:
        """The sources that scoring these prompts would download."""
        return self.sources

    def networks(self) -> list[str]:
        """The checkpoints that an image passes through."""
        return [str(SOURCES[name]) for name in self.sources]

    def checkpoints(self) -> list[str]:
        """All the files that its value depends on."""
        return self.networks()

    def identity(self) -> list[str]:
        """Metrics that give the same here have the same row for each image, and can share it."""
        return [self.name + self.recipe, str(self.version), *self.networks()]

    def prepare(self, prompts: Sequence[Prompt]) -> None:
        """Make sure of the packages and the files, so that a long run does not fail at its end."""
        require(self.name, self.packages)
        for name in () if weights_are_random() else self.needs(prompts):
            fetch_all(name)

    def warm_up(self, image: Image, prompts: Sequence[Prompt]) -> None:
        """Load and run every network that scoring these prompts could call."""
        self.measure([image], prompts[:1])

    def measure(self, images: Iterable[Image], prompts: Sequence[Prompt]) -> Rows:
        """The row of each image. Only one batch of the images is held at a time."""
        parts, done = [], 0
        for batch in batches(map(as_rgb, images)):
            if done + len(batch) > len(prompts):
                raise InputError(f"There are more images than the {len(prompts)} prompts.")
            with torch.no_grad(), explain_out_of_memory(f"scoring {self.name}", "use --device cpu"):
                rows = self.measure_batch(batch, prompts[done : done + len(batch)])
            if rows.shape[:1] != (len(batch),):
                raise InputError(f"{self.name} must give a value for each of {len(batch)} images.")
            parts.append(rows.reshape(len(batch), -1).cpu().double().numpy())
            done += len(batch)
        if done != len(prompts):
            raise InputError(f"There are {done} images for {len(prompts)} prompts.")
        if not np.isfinite(measured := np.concatenate(parts)).all():
            advice = "; use float32" if self.dtype.itemsize < 4 else ""
            raise InputError(f"{self.name} is not finite in {self.dtype}{advice}.")
        return measured

    def score(self, images: Iterable[Image], prompts: Sequence[str | Prompt]) -> Score:
        """Score each image against the prompt at its place."""
        if isinstance(images, Image) or isinstance(prompts, str):
            raise InputError("Give a list of images, and a list with one prompt for each.")
        if not all(isinstance(prompt, str | Prompt) for prompt in prompts):
            raise InputError("Each prompt must be a text, or come from load_prompts.")
        full = [Prompt(prompt) if isinstance(prompt, str) else prompt for prompt in prompts]
        self.check(full)
        self.prepare(full)
        rows = self.measure(images, full)
        return Score(
            metric=self.name,
            label=self.label,
            raw=self.summarise(rows, full),
            scale=self.scale,
            unit=self.unit,
            checkpoints=self.checkpoints(),
            version=self.version,
            n=len(rows),
            per_image=rows[:, 0].tolist() if self.per_image else None,
        )


class Reward(Metric):
    """A metric of an image and its text through which gradients can pass, so ReNO can follow it.

    `forward` gets the preprocessed images, (batch, 3, 224, 224) by default, and returns (batch,).

    >>> class Redness(Reward):
    ...     def forward(self, inputs, texts):
    ...         return inputs[:, 0].mean(dim=(1, 2))
    """

    def preprocess(self, image: Image) -> Tensor:
        """The network's input, exactly as the metric's authors make it. Most follow CLIP."""
        return normalise(centre_square(image))

    def preprocess_pixels(self, pixels: Tensor) -> Tensor:
        """The same, differentiably, from (batch, 3, height, width) with values from 0 to 1."""
        return normalise(centre_square_pixels(pixels))

    @abstractmethod
    def forward(self, inputs: Tensor, texts: list[str]) -> Tensor: ...

    def stack(self, images: Sequence[Image]) -> Tensor:
        return torch.stack([self.preprocess(image) for image in images]).to(self.device, self.dtype)

    def measure_batch(self, images: Sequence[Image], prompts: Sequence[Prompt]) -> Tensor:
        return self.forward(self.stack(images), [prompt.text for prompt in prompts])

    def reward(self, pixels: Tensor, texts: list[str]) -> Tensor:
        """Each image's raw score, with a gradient for `pixels`."""
        inputs = self.preprocess_pixels(pixels).to(self.device)
        return through(lambda x: self.forward(x, texts), inputs, self.dtype).to(pixels)


def batches(images: Iterable[Image]) -> Iterator[list[Image]]:
    batch: list[Image] = []
    for image in images:
        batch.append(image)
        if len(batch) == BATCH_IMAGES or sum(i.width * i.height for i in batch) >= BATCH_PIXELS:
            yield batch
            batch = []
    if batch:
        yield batch
