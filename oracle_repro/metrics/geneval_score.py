"""GenEval without mmdet. It is approximate: the rules are exact, but the detector is a twin."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import PIL.Image
import torch
from PIL.Image import Image
from torch import Tensor

from oracle_repro.images import Detection
from oracle_repro.metrics.accuracy import Accuracy
from oracle_repro.metrics.base import Metric
from oracle_repro.metrics.clip import ClipScore, unit_length
from oracle_repro.metrics.detectors import CLASSES, Detector, Detr, Instance, Mask2Former
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.spec import Spec

COLORS = ("red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "black", "white")
TEMPLATES = (
    "a photo of a {color} {label}",
    "a photo of a {color}-colored {label}",
    "a photo of a {color} object",
)
GREY = "#999999"


def cut_out(image: Image, instance: Instance) -> Image:
    """The object alone on grey, cropped to its box."""
    if instance.mask is not None:
        mask = PIL.Image.fromarray(instance.mask.numpy())
        image = PIL.Image.composite(image, PIL.Image.new("RGB", image.size, GREY), mask)
    left, top, right, bottom = map(round, instance.detection.box)
    return image.crop((left, top, max(right, left + 1), max(bottom, top + 1)))


class ColorNamer(ClipScore):
    """CLIP as a zero-shot classifier among ten colours."""

    @cached_property
    def _classifiers(self) -> dict[str, Tensor]:
        return {}

    def __call__(self, crop: Image, label: str) -> str:
        if label not in self._classifiers:
            texts = [t.format(color=color, label=label) for color in COLORS for t in TEMPLATES]
            means = self.embed_texts(texts).view(len(COLORS), len(TEMPLATES), -1).mean(dim=1)
            self._classifiers[label] = unit_length(means)
        embedding = self.embed_images(self.stack([crop]))[0]
        return COLORS[int((self._classifiers[label] @ embedding).argmax())]


class GenEval(Accuracy):
    name, label = "geneval", "GenEval (approximate)"
    sources = ("mask2former", "clip-l")
    packages = ("open_clip",)
    classes, colors = CLASSES, COLORS
    detector_class: ClassVar[type[Detector]] = Mask2Former

    @cached_property
    def detector(self) -> Detector:
        return self.detector_class(self.device, self.dtype)

    @cached_property
    def name_color(self) -> ColorNamer:
        return ColorNamer(self.device, self.dtype)

    def needs(self, prompts: Sequence[Prompt]) -> tuple[str, ...]:
        specs = (prompt.spec for prompt in prompts if prompt.spec)
        colored = any("color" in wanted for spec in specs for wanted in spec["include"])
        return self.sources if colored else self.sources[:1]

    def readers(self, prompts: Sequence[Prompt]) -> list[Metric]:
        return [self.name_color] if "clip-l" in self.needs(prompts) else []

    def warm_up(self, image: Image, prompts: Sequence[Prompt]) -> None:
        super().warm_up(image, prompts)
        if "clip-l" in self.needs(prompts):  # which runs only where a coloured object is found
            with torch.no_grad():
                self.name_color(image, CLASSES[0])

    def detect(self, image: Image, spec: Spec) -> list[Detection]:
        instances = sorted(self.detector(image), key=lambda i: -i.detection.score)
        detections = [instance.detection for instance in instances]
        # Only the objects whose colour the rules will look at are worth a pass through CLIP.
        for wanted in (wanted for wanted in spec["include"] if "color" in wanted):
            places = [i for i, d in enumerate(detections) if d.label == wanted["class"]]
            for i in places[: wanted["count"]]:
                color = self.name_color(cut_out(image, instances[i]), wanted["class"])
                detections[i] = replace(detections[i], color=color)
        return detections


class GenEvalDetr(GenEval):
    """A second opinion. DETR gives no masks, so a colour is read from the whole box."""

    name, label = "geneval-detr", "GenEval rules on DETR"
    sources = ("detr", "clip-l")
    detector_class = Detr
