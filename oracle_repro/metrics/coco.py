"""COCO 2017 val as the reference of a Fréchet distance. Its statistics are built once."""

import hashlib
import inspect
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from oracle_repro.downloads.fetch import cache_folder, fetch, own_copy
from oracle_repro.downloads.sources import SOURCES
from oracle_repro.errors import FileUnavailableError
from oracle_repro.fingerprint import PACKAGE, of_code
from oracle_repro.images import read_image
from oracle_repro.metrics.frechet import Frechet, Gaussian
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.writing import replacing

COCO_IMAGES = 5000


def coco_images() -> Iterator[Image]:
    """From the user's unpacked folder, or else straight from the archive."""
    folder: Any = own_copy("coco-images", "val2017") or zipfile.Path(
        fetch("coco-images"), "val2017/"
    )
    files = [f for f in folder.iterdir() if f.name.endswith(".jpg") and f.name[0] != "."]
    if len(files) != COCO_IMAGES:
        raise FileUnavailableError(f"{folder} has {len(files)} images, not COCO's {COCO_IMAGES}.")
    for file in sorted(files, key=lambda file: file.name):
        with file.open("rb") as stream:
            yield read_image(stream, str(file))


class CocoFrechet(Frechet):
    unit = "squared distance"

    def default_reference_name(self) -> str:
        return str(SOURCES["coco-images"])

    @property
    def statistics_path(self) -> Path:
        """Named after all that the statistics depend on."""
        files = ("images.py", "metrics/coco.py", "metrics/frechet.py", "metrics/pixels.py")
        own = Path(inspect.getfile(type(self).measure_batch))
        code = of_code(own, *(PACKAGE / file for file in files))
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
