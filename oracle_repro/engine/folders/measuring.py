"""Gives every image of some folders its row by one metric, from the cache where that has it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL.Image import Image

from oracle_repro.downloads.fetch import sha256
from oracle_repro.engine.folders.cache import Cache
from oracle_repro.engine.statistics import Scores, leave_out
from oracle_repro.images import read_image
from oracle_repro.metrics.base import Metric, Rows
from oracle_repro.metrics.frechet import Frechet, Gaussian
from oracle_repro.progress import Progress
from oracle_repro.prompts.pairing.rules import Pairing
from oracle_repro.prompts.prompt import Prompt

SAVED_TOGETHER = 64  # images, so that a call that is stopped loses little


class Item(NamedTuple):
    key: str
    folder: Path
    file: Path
    prompt: Prompt


@dataclass(frozen=True)
class Measuring:
    metric: Metric
    pairings: list[Pairing]
    decoded: dict[Path, Image]  # those images that all metrics share

    def item(self, folder: Path, file: Path, prompt: Prompt) -> Item:
        """Its key is of the file's bytes, whatever its name and date. Features are of no prompt."""
        about = [sha256(file), prompt.meaning if self.metric.per_image else ""]
        return Item(hashlib.sha256(ascii(about).encode()).hexdigest()[:32], folder, file, prompt)

    @cached_property
    def items(self) -> dict[Path, list[Item]]:
        """By folder, without the images whose prompts the metric cannot read."""
        return {
            each.folder: [
                self.item(each.folder, file, prompt)
                for file, prompt in zip(each.files, each.prompts, strict=True)
                if not self.metric.fault(prompt)
            ]
            for each in self.pairings
        }

    @cached_property
    def reference(self) -> list[Item]:
        if not (isinstance(metric := self.metric, Frechet) and metric.reference_folder):
            return []
        return [self.item(metric.reference_folder, f, Prompt("")) for f in metric.reference_files()]

    @cached_property
    def cache(self) -> Cache:
        return Cache(self.metric, [*self.items, *(item.folder for item in self.reference[:1])])

    def lacking(self) -> list[Item]:
        every = (item for items in (*self.items.values(), self.reference) for item in items)
        return list({item.key: item for item in every if item.key not in self.cache.rows}.values())

    @cached_property
    def features(self) -> "Measuring | None":
        """Through the cache, so that other metrics of the same features get them for nothing."""
        return replace(self, metric=metric) if (metric := self.metric.features()) else None

    def measure(self, items: list[Item]) -> Rows:
        prompts = [item.prompt for item in items]
        if inner := self.features:
            inner.add(own := [inner.item(*item[1:]) for item in items])
            return self.metric.from_features(inner.rows(own), prompts)
        images = (self.decoded.get(x.file) or read_image(x.file, str(x.file)) for x in items)
        return self.metric.measure(images, prompts)

    def add(self, items: list[Item]) -> None:
        if not (items := [item for item in items if item.key not in self.cache.rows]):
            return
        by_folder: dict[Path, dict[str, Rows]] = defaultdict(dict)
        for item, row in zip(items, self.measure(items), strict=True):
            by_folder[item.folder][item.key] = row
        for folder, own in by_folder.items():
            self.cache.add(folder, own, self.metric.scale)

    def fill(self, progress: Progress) -> int:
        """Scores what the cache lacks, and returns how many images that was."""
        # A prompt's images come together, so that a batch has few texts to encode.
        lacking = sorted(self.lacking(), key=lambda item: item.prompt.text)
        parts = [lacking[n : n + SAVED_TOGETHER] for n in range(0, len(lacking), SAVED_TOGETHER)]
        for part in parts and progress(parts, len(parts), self.metric.label):
            self.add(part)
        return len(lacking)

    def rows(self, items: Iterable[Item]) -> Rows:
        return np.array([self.cache.rows[item.key].values for item in items], dtype=float)

    @property
    def scale(self) -> float:
        """From the cache, since a metric may have to load its network to tell."""
        if not self.metric.per_image:  # whose features another metric may have put there
            return float(self.metric.scale)
        return self.cache.rows[next(iter(self.items.values()))[0].key].scale

    def by_prompt(self, folder: Path) -> list[list[Item]]:
        """In an order that is the same for all folders, and has nothing to do with the texts."""
        found = defaultdict(list)
        for item in self.items[folder]:
            found[hashlib.sha256(ascii(item.prompt.meaning).encode()).digest()].append(item)
        return [found[key] for key in sorted(found)]

    def summary_inputs(self, folder: Path) -> object:
        keys = [[item.key for item in items] for items in (self.reference, *self.by_prompt(folder))]
        return [self.metric.name, self.metric.checkpoints(), keys]

    def has_summaries(self) -> bool:
        inputs = map(self.summary_inputs, self.items)
        return self.metric.per_image or all(map(self.cache.has, inputs))

    def jackknifed(self, folder: Path) -> Scores:
        """A metric of the set, raw: on the whole folder, and on that less each group of prompts."""

        def compute() -> Scores:
            if isinstance(self.metric, Frechet) and self.reference:
                self.metric.reference = Gaussian.fit(self.rows(self.reference))
            features = list(map(self.rows, self.by_prompt(folder)))
            return leave_out(lambda part: self.metric.summarise(part, ()), features)

        return self.cache.remember(folder, self.summary_inputs(folder), compute)
