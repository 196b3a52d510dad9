"""FID (Heusel et al. 2017) on clean-fid's `legacy_pytorch` features, which are pytorch-fid's."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn import functional

from oracle_repro.metrics.checkpoints import load_network, place
from oracle_repro.metrics.coco import CocoFrechet
from oracle_repro.metrics.pixels import to_tensor
from oracle_repro.metrics.vendi import INCEPTION_SIDE
from oracle_repro.prompts.prompt import Prompt


def build() -> nn.Module:
    """clean-fid's own constructor would download the weights, and unpickle them unchecked."""
    from cleanfid import inception_pytorch as blocks
    from torchvision.models import Inception3

    network: nn.Module = Inception3(num_classes=1008, aux_logits=False, init_weights=False)
    for letter, channels, pooled in [("b", 192, 32), ("c", 256, 64), ("d", 288, 64)]:
        setattr(network, f"Mixed_5{letter}", blocks.FIDInceptionA(channels, pooled))
    for letter, channels in zip("bcde", (128, 160, 160, 192), strict=True):
        setattr(network, f"Mixed_6{letter}", blocks.FIDInceptionC(768, channels))
    network.Mixed_7b, network.Mixed_7c = blocks.FIDInceptionE_1(1280), blocks.FIDInceptionE_2(2048)
    return network


class Fid(CocoFrechet):
    name, label = "fid", "FID"
    sources = ("inception-fid",)
    packages = ("torchvision", "cleanfid")

    @cached_property
    def network(self) -> Any:
        network = load_network(build, "inception-fid")
        network.fc = nn.Identity()
        return place(network, self.device, self.dtype)

    def measure_batch(self, images: Sequence[Image], prompts: Sequence[Prompt]) -> Tensor:
        size = (INCEPTION_SIDE, INCEPTION_SIDE)
        inputs = [functional.interpolate(to_tensor(i)[None], size, mode="bilinear") for i in images]
        features: Tensor = self.network((2 * torch.cat(inputs) - 1).to(self.device, self.dtype))
        return features
