"""The share of images that meet GenEval's rules, whatever finds the objects in them."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from oracle_repro.errors import DetectorWarning, InputError, warn
from oracle_repro.images import Detection
from oracle_repro.metrics.base import Metric, Rows
from oracle_repro.metrics.geneval import THRESHOLD, is_correct
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.spec import CATEGORIES, Spec

FEWEST_WITH_OBJECTS = 0.2  # the share of images; a working detector finds something in nearly all


class Accuracy(Metric):
    """An image's row is whether it is correct, then how many objects were found in it."""

    unit, scale = "per cent right, as the mean of its categories", 100.0
    classes: ClassVar[Sequence[str]]
    colors: ClassVar[Sequence[str]]

    @abstractmethod
    def detect(self, image: Image, spec: Spec) -> list[Detection]: ...

    def spec(self, prompt: Prompt) -> Spec:
        if prompt.spec is None:
            raise InputError(
                f"{self.name} cannot tell what {prompt.text!r} asks for; give prompts that have "
                "GenEval's tag and include, as a named set or a .jsonl file."
            )
        return prompt.spec

    def fault(self, prompt: Prompt) -> str | None:
        try:
            spec = self.spec(prompt)
        except InputError as error:
            return str(error)
        for wanted in spec["include"]:
            for key, known in [("class", self.classes), ("color", self.colors)]:
                if key in wanted and wanted[key] not in known:
                    return (
                        f"{self.name} does not know the {key} {wanted[key]!r} that "
                        f"{prompt.text!r} asks for; it knows {', '.join(known)}."
                    )
        return None

    def categories(self, prompts: Sequence[Prompt]) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {tag: [] for tag in CATEGORIES}
        for place, prompt in enumerate(prompts):
            if not self.fault(prompt):
                found[self.spec(prompt)["tag"]].append(place)
        return {tag: places for tag, places in found.items() if places}

    def measure_batch(self, images: Sequence[Image], prompts: Sequence[Prompt]) -> Tensor:
        rows = []
        for image, spec in zip(images, map(self.spec, prompts), strict=True):
            found = self.detect(image, spec)
            rows.append([float(is_correct(spec, found)), sum(d.score > THRESHOLD for d in found)])
        return torch.tensor(rows)

    def blindness(self, rows: Rows) -> str | None:
        if (seen := int((rows[:, 1] > 0).sum())) >= FEWEST_WITH_OBJECTS * len(rows):
            return None
        return (
            f"{self.name} found an object in only {seen} of {len(rows)} images; look at them, "
            "and if they are fine, suspect the detector's checkpoint or the device."
        )

    def summarise(self, rows: Rows, prompts: Sequence[Prompt]) -> float:
        """GenEval's overall score: the unweighted mean of the categories."""
        if message := self.blindness(rows):
            warn(message, DetectorWarning)
        return float(np.mean([rows[own, 0].mean() for own in self.categories(prompts).values()]))
