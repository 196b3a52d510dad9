"""The interface that every metric has."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor

from oracle_repro.downloads.fetch import fetch_all
from oracle_repro.downloads.sources import SOURCES
from oracle_repro.errors import (
    BlankedError,
    InputError,
    PluginError,
    PromptWarning,
    explain_out_of_memory,
    require,
    warn,
)
from oracle_repro.images import as_rgb, is_blanked
from oracle_repro.metrics.pixels import centre_square, centre_square_pixels, in_threads, normalise
from oracle_repro.metrics.random_weights import weights_are_random
from oracle_repro.plugins.blame import blaming
from oracle_repro.plugins.ownership import is_built_in
from oracle_repro.precision import through, without_tf32
from oracle_repro.prompts.prompt import Prompt

Rows = NDArray[np.float64]  # (images, what the metric keeps of each): a raw score, or features

BATCH_IMAGES = 16
BATCH_PIXELS = 16 * 1024**2
ROUNDING = 1e-3  # by which a pixel may pass 0 or 1

# While a method runs: the names of the metrics that it has called, however it got them.
CONSULTED: ContextVar[set[str]] = ContextVar("consulted")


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
    n: int  # the images that were scored
    # On the scale of `value`, with None for an image whose prompt the metric cannot read. A metric
    # of the whole set has None in place of the list.
    per_image: list[float | None] | None
    categories: dict[str, dict[str, float]]  # the `value` and `n` of each, if `value` is their mean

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
    label: ClassVar[str]
    unit: ClassVar[str] = ""
    version: ClassVar[int] = 1  # of its definition, as a `Score` reports it
    sources: ClassVar[tuple[str, ...]] = ()
    packages: ClassVar[tuple[str, ...]] = ()  # of the `metrics` extra
    per_image: ClassVar[bool] = True
    per_prompt: ClassVar[bool] = False  # of a metric of the set: the set is one prompt's images
    higher_is_better: ClassVar[bool | None] = True
    miniature: ClassVar[bool] = False
    limits: ClassVar[tuple[float, float]] = (-math.inf, math.inf)  # of its raw value
    scale: Any = 1.0

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)
        cls.label = vars(cls).get("label", cls.name)

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype

    @abstractmethod
    def measure_batch(self, images: Sequence[Image], prompts: Sequence[Prompt]) -> Tensor:
        """One value, or one row, for each RGB image. A row that holds a score has it first."""

    @classmethod
    def may_be_large(cls) -> bool:
        """Whether its memory is worth a search for garbage, which goes through every import."""
        return bool(cls.sources) or not is_built_in(cls)

    def features(self) -> "Metric | None":
        """A metric of the set whose rows give this one's, by `from_features`."""
        return None

    def from_features(self, rows: Rows, prompts: Sequence[Prompt]) -> Rows:
        raise NotImplementedError

    def summarise(self, rows: Rows, prompts: Sequence[Prompt]) -> float:
        return float(rows[:, 0].mean())

    def categories(self, prompts: Sequence[Prompt]) -> dict[str, list[int]]:
        """For a value that is the mean of some categories: the places of each one's prompts."""
        return {}

    def fault(self, prompt: Prompt) -> str | None:
        """Why no image of this prompt can be scored, if that is so. The others still are."""
        return None

    def readable(self, prompts: Sequence[Prompt]) -> list[Prompt]:
        """Those without a fault. If there is none, all of them, for `check` to refuse."""
        return [prompt for prompt in prompts if not self.fault(prompt)] or list(prompts)

    def omission(self, prompts: Sequence[Prompt]) -> str | None:
        """A sentence on the prompts that it cannot read."""
        faults = {prompt.text: self.fault(prompt) for prompt in prompts}
        if not (found := list(filter(None, faults.values()))):
            return None
        return f"{self.label} leaves out {len(found):,} of the {len(faults):,} prompts. {found[0]}"

    def check(self, prompts: Sequence[Prompt], sizes: Iterable[tuple[int, int]] = ()) -> None:
        """Refuse, before anything is loaded, images and prompts that the metric cannot score."""
        if len(prompts) < (fewest := 1 if self.per_image else 2):
            raise InputError(f"{self.name} needs {fewest} or more images.")
        if fault := next(filter(None, map(self.fault, prompts)), None):
            raise InputError(fault)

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
        own = "" if is_built_in(type(self)) else f" {id(type(self))}"  # a name may come twice
        return [self.name + own, str(self.version), *self.networks()]

    def prepare(self, prompts: Sequence[Prompt]) -> None:
        """Make sure of the packages and the files, so that a long run does not fail at its end."""
        require(self.name, self.packages)
        for name in () if weights_are_random() else self.needs(prompts):
            fetch_all(name)

    def warm_up(self, image: Image, prompts: Sequence[Prompt]) -> None:
        """Load and run every network that scoring these prompts could call."""
        self.measure([image], self.readable(prompts)[:1])

    def readers(self, prompts: Sequence[Prompt]) -> list["Metric"]:
        """The downloaded networks in it that match images to texts, for a check to try."""
        return []

    def forget(self) -> None:  # noqa: B027
        """Drop what it remembers of earlier calls, so that the next one has its full cost."""

    def measure(self, images: Iterable[Image], prompts: Sequence[Prompt]) -> Rows:
        """The row of each image. Only one batch of the images is held at a time."""
        parts, done = [], 0
        CONSULTED.get(set()).add(self.name)
        for batch in batches(map(as_rgb, images)):
            if done + len(batch) > len(prompts):
                raise InputError(f"There are more images than the {len(prompts)} prompts.")
            for image, prompt in zip(batch, prompts[done:], strict=False):
                if is_blanked(image):
                    raise BlankedError(f"The safety checker blanked the image of {prompt.text!r}.")
            rows = self.checked_batch(batch, prompts[done : done + len(batch)])
            # They stay on the device, so that the next batch is prepared while it works.
            parts.append(rows.detach().reshape(len(batch), -1).clone())
            done += len(batch)
        if done != len(prompts):
            raise InputError(f"There are {done} images for {len(prompts)} prompts.")
        if not np.isfinite(
            measured := np.concatenate([x.cpu().double().numpy() for x in parts])
        ).all():
            advice = "; use float32" if self.dtype.itemsize < 4 else ""
            raise InputError(f"{self.name} is not finite in {self.dtype}{advice}.")
        return measured

    @torch.no_grad()
    def checked_batch(self, images: Sequence[Image], prompts: Sequence[Prompt]) -> Tensor:
        if is_plugin := not is_built_in(type(self)):  # it may draw on them, and a search keeps one
            images = [image.copy() for image in images]
        with (
            blaming() if is_plugin else nullcontext(),
            explain_out_of_memory(f"scoring {self.name}", "use --device cpu"),
            without_tf32(self.device),
        ):
            values = self.measure_batch(images, prompts)
        try:
            rows = values if torch.is_tensor(values) else torch.tensor(values, dtype=torch.float64)
        except (TypeError, ValueError, RuntimeError):
            raise PluginError(f"{self.name} must give numbers, not {values!r:.80}.") from None
        if rows.shape[:1] != (len(images),):
            raise PluginError(
                f"{self.name} must give a list with one value for each image, but for a list of "
                f"{len(images)} its result has the shape {tuple(rows.shape)}."
            )
        return rows

    def score(self, images: Iterable[Image], prompts: Sequence[str | Prompt]) -> Score:
        """Score each image against the prompt at its place."""
        if isinstance(images, Image) or isinstance(prompts, str):
            raise InputError("Give a list of images, and a list with one prompt for each.")
        if not all(isinstance(prompt, str | Prompt) for prompt in prompts):
            raise InputError("Each prompt must be a text, or come from load_prompts.")
        full = [Prompt(prompt) if isinstance(prompt, str) else prompt for prompt in prompts]
        self.check(kept := self.readable(full))
        self.prepare(kept)
        if omission := self.omission(full):
            warn(omission, PromptWarning)
            if len(images := list(images)) != len(full):
                raise InputError(f"There are {len(images)} images for {len(full)} prompts.")
            images = [image for image, p in zip(images, full, strict=True) if not self.fault(p)]
        rows = self.measure(images, kept)
        return self.conclude(rows, full, self.scale)

    def conclude(
        self, rows: Rows, prompts: Sequence[Prompt], scale: float, raw: float | None = None
    ) -> Score:
        """From the rows of the readable prompts. `raw` is their summary, if that is known."""
        kept, values = self.readable(prompts), scale * rows[:, 0]
        each = iter(values.tolist())
        per_image = [None if self.fault(prompt) else next(each) for prompt in prompts]
        return Score(
            metric=self.name,
            label=self.label,
            raw=self.summarise(rows, kept) if raw is None else raw,
            scale=scale,
            unit=self.unit,
            checkpoints=self.checkpoints(),
            version=self.version,
            n=len(rows),
            per_image=per_image if self.per_image else None,
            categories={
                name: {"value": float(values[places].mean()), "n": len(places)}
                for name, places in self.categories(kept).items()
            },
        )


class Reward(Metric):
    """A metric of an image and its text through which gradients can pass, so ReNO can follow it.

    `forward` gets the preprocessed images, (batch, 3, 224, 224) by default, and returns (batch,).

    >>> class Redness(Reward):
    ...     def forward(self, inputs, texts):
    ...         return inputs[:, 0].mean(dim=(1, 2))
    """

    reads_text: ClassVar[bool] = True

    def readers(self, prompts: Sequence[Prompt]) -> list["Metric"]:
        return [self] if self.reads_text and self.sources else []

    def preprocess(self, image: Image) -> Tensor:
        """The network's input, exactly as the metric's authors make it. Most follow CLIP."""
        return normalise(centre_square(image))

    def preprocess_pixels(self, pixels: Tensor) -> Tensor:
        """The same, differentiably, from (batch, 3, height, width) with values from 0 to 1."""
        return normalise(centre_square_pixels(pixels))

    @abstractmethod
    def forward(self, inputs: Tensor, texts: list[str]) -> Tensor: ...

    def stack(self, images: Sequence[Image]) -> Tensor:
        inputs = (
            in_threads(self.preprocess, images)
            if is_built_in(type(self))
            else map(self.preprocess, images)
        )
        return torch.stack([*inputs]).to(self.device, self.dtype)

    def measure_batch(self, images: Sequence[Image], prompts: Sequence[Prompt]) -> Tensor:
        return self.forward(self.stack(images), [prompt.text for prompt in prompts])

    def reward(self, pixels: Tensor, texts: list[str]) -> Tensor:
        """Each image's raw score, with a gradient for `pixels`, which run from 0 to 1."""
        check_pixels(pixels, texts)
        CONSULTED.get(set()).add(self.name)
        # A CPU cannot resize in half precision, which would also round close scores into ties.
        pixels = pixels.to(torch.promote_types(pixels.dtype, torch.float32))
        inputs = self.preprocess_pixels(pixels).to(self.device)
        return through(lambda x: self.forward(x, texts), inputs, self.dtype).to(pixels)


def check_pixels(pixels: Tensor, texts: list[str]) -> None:
    is_batch = torch.is_tensor(pixels) and pixels.is_floating_point() and pixels.ndim == 4
    if not (is_batch and pixels.shape[1] == 3 and pixels.numel()):
        raise InputError("The pixels must be a tensor of floats, as (batch, 3, height, width).")
    if isinstance(texts, str) or len(texts) != len(pixels):
        raise InputError(f"Give a list with one text for each of the {len(pixels)} images.")
    # A NaN passes, for the caller to find in the result and retry in a wider precision.
    low, high = map(float, pixels.detach().aminmax())
    if low < -ROUNDING or high > 1 + ROUNDING:
        raise InputError(
            f"The pixels run from {low:.3g} to {high:.3g}, but must lie between 0 and 1. For a "
            "VAE's output, pass (x / 2 + 0.5).clamp(0, 1); for bytes, x / 255."
        )


def batches(images: Iterable[Image]) -> Iterator[list[Image]]:
    batch: list[Image] = []
    for image in images:
        batch.append(image)
        if len(batch) == BATCH_IMAGES or sum(i.width * i.height for i in batch) >= BATCH_PIXELS:
            yield batch
            batch = []
    if batch:
        yield batch
