"""LAION's aesthetic predictor (Schuhmann 2022): a linear head on CLIP's image embedding."""

from functools import cached_property
from typing import Any

from torch import Tensor, nn

from oracle_repro.metrics.checkpoints import load_network, place
from oracle_repro.metrics.clip import ClipScore

HEAD_INPUT = 768


def linear_head(width: int) -> nn.Module:
    """ImageReward has this head too. Where it was trained with dropout, the files skip an index."""
    layers = nn.Sequential(
        nn.Linear(width, 1024),
        nn.Identity(),
        nn.Linear(1024, 128),
        nn.Identity(),
        nn.Linear(128, 64),
        nn.Identity(),
        nn.Linear(64, 16),
        nn.Linear(16, 1),
    )
    return nn.ModuleDict({"layers": layers})


class Aesthetics(ClipScore):
    name, label = "aesthetics", "Aesthetics"
    unit, scale = "a rating from 1 to 10", 1.0
    sources = ("clip-l", "aesthetics")
    reads_text = False

    @cached_property
    def head(self) -> Any:
        head = load_network(lambda: linear_head(HEAD_INPUT), "aesthetics")
        return place(head.layers, self.device, self.dtype)

    def forward(self, inputs: Tensor, texts: list[str]) -> Tensor:
        rating: Tensor = self.head(self.embed_images(inputs).to(self.dtype))
        return rating[:, 0]
