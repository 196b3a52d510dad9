"""The metrics that a method uses, loaded once and off the clock."""

from collections.abc import Collection, Iterable, Sequence

import PIL.Image
import torch

from oracle_repro.baselines.base import Job
from oracle_repro.metrics.base import Metric
from oracle_repro.metrics.registry import load_metric
from oracle_repro.prompts.prompt import Prompt

# Other checkpoints of one kind of score: optimising one is no fair test of the other.
RELATIVES = {"hpsv2.1": "hpsv2", "hpsv2": "hpsv2.1", "clip-h": "clip", "clip": "clip-h"}


def with_relatives(names: Collection[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*names, *(RELATIVES.get(name, name) for name in names)]))


class Scorers:
    def __init__(self, names: Iterable[str]) -> None:
        self.metrics = [load_metric(name, device="cpu") for name in names]
        self.loaded_for: tuple[torch.device, torch.dtype] | None = None

    def needs(self, prompts: Sequence[Prompt]) -> tuple[str, ...]:
        return tuple(source for metric in self.metrics for source in metric.needs(prompts))

    def prepare(self, prompts: Sequence[Prompt]) -> None:
        for metric in self.metrics:
            metric.check(prompts)
            metric.prepare(prompts)

    def checkpoints(self) -> list[str]:
        return [f"{m.name} {m.version}: {'; '.join(m.checkpoints())}" for m in self.metrics]

    def load(self, job: Job, dtype: torch.dtype) -> list[Metric]:
        if self.loaded_for != (place := (job.backbone.device, dtype)):
            with job.meter.paused():
                self.metrics = [type(metric)(*place) for metric in self.metrics]
                blank = PIL.Image.new("RGB", (job.sampling.width, job.sampling.height))
                for metric in self.metrics:
                    metric.measure([blank], job.prompts[:1])
            self.loaded_for = place
        return self.metrics
