"""COCO object detectors, which report under GenEval's class names."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn import functional

from oracle_repro.images import Detection
from oracle_repro.metrics.checkpoints import load_published, place
from oracle_repro.metrics.geneval import THRESHOLD
from oracle_repro.metrics.pixels import IMAGENET, normalise, to_tensor

# COCO's classes in its order. GenEval lengthens three of the names.
CLASSES = tuple(
    """person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light,
    fire hydrant, stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant,
    bear, zebra, giraffe, backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard,
    sports ball, kite, baseball bat, baseball glove, skateboard, surfboard, tennis racket, bottle,
    wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot,
    hot dog, pizza, donut, cake, chair, couch, potted plant, bed, dining table, toilet, tv, laptop,
    computer mouse, tv remote, computer keyboard, cell phone, microwave, oven, toaster, sink,
    refrigerator, book, clock, vase, scissors, teddy bear, hair drier, toothbrush""".replace(
        "\n    ", " "
    ).split(", ")
)
LENGTHENED = {"mouse": "computer mouse", "remote": "tv remote", "keyboard": "computer keyboard"}

SHORTER_SIDE, LONGER_SIDE = 800, 1333
MOST_DETECTIONS = 100


@dataclass(frozen=True)
class Instance:
    detection: Detection
    mask: Tensor | None = None  # (height, width)


def resize(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    return functional.interpolate(maps[None], size, mode="bilinear")[0]


def detector_input(image: Image) -> Tensor:
    """At the size of COCO's test protocol. transformers' own processor would shrink it to 384²."""
    factor = min(SHORTER_SIDE / min(image.size), LONGER_SIDE / max(image.size))
    size = (round(image.height * factor), round(image.width * factor))
    return normalise(resize(to_tensor(image), size), IMAGENET)


def likely(class_logits: Tensor) -> list[tuple[int, int, float]]:
    """Query, class and probability of the best pairs. The last class is "no object"."""
    probabilities = class_logits.float().softmax(dim=-1)[:, :-1]
    best = probabilities.flatten().topk(min(MOST_DETECTIONS, probabilities.numel()))
    pairs = zip(best.indices.tolist(), best.values.tolist(), strict=True)
    # A score is at most its probability, so the rules would drop the others anyway.
    return [(*divmod(i, probabilities.shape[1]), p) for i, p in pairs if p > THRESHOLD]


def from_mask(label: str, probability: float, logits: Tensor) -> Instance | None:
    """As mmdet scores a mask: the class's probability times the mean probability inside it."""
    mask = logits > 0
    if not mask.any():
        return None
    rows, columns = (mask.any(dim=axis).nonzero()[:, 0].tolist() for axis in (1, 0))
    box = (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1)
    score = probability * logits[mask].sigmoid().mean().item()
    return Instance(Detection(label, score, box), mask.cpu())


class Detector(ABC):
    source: ClassVar[str]
    model_class: ClassVar[str]

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype

    @cached_property
    def network(self) -> Any:
        import transformers

        model_class = getattr(transformers, self.model_class)
        return place(load_published(model_class, self.source), self.device, self.dtype)

    @abstractmethod
    def __call__(self, image: Image) -> list[Instance]: ...


class Mask2Former(Detector):
    source, model_class = "mask2former", "Mask2FormerForUniversalSegmentation"

    def __call__(self, image: Image) -> list[Instance]:
        pixels = detector_input(image)
        height, width = pixels.shape[1:]
        padded = functional.pad(pixels, (0, -width % 32, 0, -height % 32))
        output = self.network(padded[None].to(self.device, self.dtype))
        found = []
        for query, index, probability in likely(output.class_queries_logits[0]):
            logits = resize(output.masks_queries_logits[0, query, None].float(), padded.shape[1:])
            logits = resize(logits[:, :height, :width], (image.height, image.width))[0]
            # By index, as this checkpoint spells nine of the names differently.
            found.append(from_mask(CLASSES[index], probability, logits))
        return [instance for instance in found if instance]


class Detr(Detector):
    source, model_class = "detr", "DetrForObjectDetection"

    def __call__(self, image: Image) -> list[Instance]:
        output = self.network(detector_input(image)[None].to(self.device, self.dtype))
        found = []
        for query, index, probability in likely(output.logits[0]):
            centre, extent = output.pred_boxes[0, query].float().cpu().chunk(2)
            corners = torch.cat([centre - extent / 2, centre + extent / 2]).clamp(0, 1)
            box = (corners * torch.tensor(2 * image.size)).tolist()
            name = self.network.config.id2label[index]  # by name, as it has 91 slots
            found.append(Instance(Detection(LENGTHENED.get(name, name), probability, box)))
        return found
