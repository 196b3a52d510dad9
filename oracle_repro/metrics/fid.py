"""FID (Heusel et al. 2017) on clean-fid's `legacy_pytorch` features, which are pytorch-fid's."""

import hashlib
import zipfile
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn import functional

from oracle_repro.downloads.fetch import cache_folder, fetch, own_copy
from oracle_repro.downloads.sources import SOURCES
from oracle_repro.errors import FileUnavailableError
from oracle_repro.fingerprint import PACKAGE, of_code
from oracle_repro.images import read_image
from oracle_repro.metrics.checkpoints import load_network, place
from oracle_repro.metrics.frechet import Frechet, Gaussian
from oracle_repro.metrics.pixels import to_tensor
from oracle_repro.metrics.vendi import INCEPTION_SIDE
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.writing import replacing

COCO_IMAGES = 5000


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


def coco_images() -> Iterator[Image]:
    """COCO 2017 val, from the user's unpacked folder or else straight from its archive."""
    folder: Any = own_copy("coco-images", "val2017") or zipfile.Path(
        fetch("coco-images"), "val2017/"
    )
    files = [f for f in folder.iterdir() if f.name.endswith(".jpg") and f.name[0] != "."]
    if len(files) != COCO_IMAGES:
        raise FileUnavailableError(f"{folder} has {len(files)} images, not COCO's {COCO_IMAGES}.")
    for file in sorted(files, key=lambda file: file.name):
        with file.open("rb") as stream:
            yield read_image(stream, str(file))


class Fid(Frechet):
    name, label = "fid", "FID"
    unit = "squared distance"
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

    def checkpoints(self) -> list[str]:
        return [
            *super().checkpoints(),
            self.reference_name(SOURCES["coco-images"]),
        ]

    @property
    def statistics_path(self) -> Path:
        """Named after all that the statistics depend on."""
        files = ("images.py", "metrics/fid.py", "metrics/frechet.py", "metrics/pixels.py")
        code = of_code(*(PACKAGE / file for file in files))
        key = hashlib.sha256(f"{self.checkpoints()} {code} {self.dtype}".encode())
        return cache_folder() / "statistics" / f"coco-val2017-{key.hexdigest()[:16]}.npz"

    def needs(self, prompts: Sequence[Prompt]) -> tuple[str, ...]:
        at_hand = self.reference_folder or own_copy("coco-images", "val2017")
        return self.sources + (() if at_hand or self.statistics_path.exists() else ("coco-images",))

    def default_reference(self) -> Gaussian:
        path = self.statistics_path
        if not path.exists():
            fitted = self.fit(coco_images(), COCO_IMAGES)
            with replacing(path) as file:
                np.savez(file, mean=fitted.mean, root=fitted.root)
        try:
            with path.open("rb") as file, np.load(file) as saved:
                return Gaussian(saved["mean"], saved["root"])
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
            raise FileUnavailableError(
                f"{path} is damaged; delete it to build it again."
            ) from error
