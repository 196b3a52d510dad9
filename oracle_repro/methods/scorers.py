"""The metrics that a method calls while it runs."""

from collections.abc import Sequence
from typing import Any

import PIL.Image
import torch
from PIL.Image import Image
from torch import Tensor, nn

from oracle_repro.errors import InputError
from oracle_repro.images import is_blanked
from oracle_repro.metrics.base import Metric, Reward
from oracle_repro.metrics.registry import load_metric
from oracle_repro.models.cost import Meter
from oracle_repro.models.keywords import Sampling
from oracle_repro.models.safety import as_images
from oracle_repro.prompts.prompt import Prompt

USUAL_SCORER = "hpsv2"  # of a model that names no stand-in


def towers_of(metric: Metric) -> list[nn.Module]:
    """The large parts of a loaded metric's networks, such as CLIP's for images and for text."""
    networks = (x for x in vars(metric).values() if isinstance(x, nn.Module))
    return [part for x in networks for part in x.children() if any(True for _ in part.children())]


class Scorers:
    """Of one job. `kept` is the method's, so that a network outlasts the batch."""

    def __init__(self, meter: Meter, sampling: Sampling, prompts: list[Prompt]) -> None:
        self.meter, self.sampling, self.prompts = meter, sampling, prompts
        self.kept: dict[Any, Metric] = {}
        self.used: set[Any] = set()

    def load(self, name: Any, dtype: torch.dtype = torch.float32) -> Metric:
        """Once, and off the meter."""
        if (key := (name, device := self.meter.device, dtype)) not in self.kept:
            with self.meter.paused():
                metric = load_metric(name, device=device, dtype=dtype)
                if not metric.per_image:
                    raise InputError(f"{metric.name} scores a set of images, and no single one.")
                metric.prepare(self.prompts)
                blank = PIL.Image.new("RGB", (self.sampling.width, self.sampling.height))
                metric.warm_up(blank, self.prompts)
                self.kept[key] = metric
        if key not in self.used:  # so that a batch costs the same whatever came before it
            self.used.add(key)
            self.kept[key].forget()
            with self.meter.paused():
                self.meter.operations.watch(towers_of(self.kept[key]))
        return self.kept[key]

    def score(
        self, images: Sequence[Image] | Tensor, metric: Metric, prompts: list[Prompt] | None = None
    ) -> Tensor:
        """On the metric's printed scale. Without `prompts`, the images are whole batches. One that
        the safety checker blanked is not scored, and gets −∞, so that any other beats it."""
        if not prompts and len(images) > (size := len(self.prompts)) and not len(images) % size:
            parts = (images[start : start + size] for start in range(0, len(images), size))
            return torch.cat([self.score(part, metric) for part in parts])  # so that they fit
        if len(prompts := prompts or self.prompts) != len(images):
            raise InputError(f"There are {len(images)} images for {len(self.prompts)} prompts.")
        self.meter.count("scorer", len(images))
        if torch.is_tensor(images) and isinstance(metric, Reward):
            scores: Tensor = metric.scale * metric.reward(images, [p.text for p in prompts])
            self.meter.count_backward("scorer", scores)
            return scores
        if torch.is_tensor(images):
            if images.requires_grad:
                raise InputError(
                    f"{metric.name} has no gradient; choose another, or detach the images."
                )
            images = as_images(
                self.meter.model, images.detach().permute(0, 2, 3, 1).float().numpy(force=True)
            )
        scores = torch.full((len(images),), -torch.inf, dtype=torch.float64)
        if rows := [i for i, image in enumerate(images) if not is_blanked(image)]:
            measured = metric.measure([images[i] for i in rows], [prompts[i] for i in rows])
            scores[rows] = torch.tensor(metric.scale * measured[:, 0])
        return scores
