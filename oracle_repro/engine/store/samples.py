"""A sample as one PNG file, which also holds its record and its noise."""

import hashlib
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import PIL.Image
from PIL.Image import Image
from PIL.PngImagePlugin import PngInfo

from oracle_repro.engine.store.files import FORMAT, Files, Record, key_of
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.writing import replacing

if TYPE_CHECKING:  # a report reads the store without torch
    from torch import Tensor

NOISE = b"noIs"  # by the case of its letters, a private chunk that image viewers skip


def prompt_name(prompt: Prompt) -> str:
    """A sample's name is this, a hyphen and its seed."""
    return key_of([prompt.text, prompt.spec])[:20]


def chunks(path: Path) -> Iterator[tuple[bytes, bytes]]:
    """Each is checked against PNG's own checksum. Pillow's `verify` takes several times as long."""
    with path.open("rb") as file:
        if file.read(8) != b"\x89PNG\r\n\x1a\n":
            raise ValueError("no PNG")
        kind = b""
        while kind != b"IEND":
            head = file.read(8)
            kind, data = head[4:], file.read(min(int.from_bytes(head[:4]), 2**28))
            if file.read(4) != zlib.crc32(data, zlib.crc32(kind)).to_bytes(4):
                raise ValueError("cut short, or changed since it was written")
            yield kind, data


@dataclass(frozen=True)
class Stored:
    path: Path  # of the image
    record: Record
    noise_path: Path | None = None  # format 1 kept the noise in a file of its own

    @property
    def id(self) -> str:
        """Of this very image and noise. Their scores are kept under it."""
        return str(self.record["id"])

    @property
    def prompt(self) -> Prompt:
        return Prompt(self.record["prompt"], self.record["spec"])

    def image(self) -> Image:
        with PIL.Image.open(self.path) as image:
            return image.convert("RGB")

    def noise(self) -> "Tensor":
        import safetensors.torch

        data = self.noise_path.read_bytes() if self.noise_path else dict(chunks(self.path))[NOISE]
        return safetensors.torch.load(data)["value"]


def read_record(files: Files, path: Path, whole: bool = True) -> Record:
    """Unless `whole`, the file is read and checked only as far as its record."""
    texts = (data for kind, data in chunks(path) if kind == b"tEXt")
    text, *_ = texts if whole else [next(texts, b"")]
    return files.parse(text.removeprefix(b"record\0"))


def write_sample(files: Files, path: Path, image: Image, noise: "Tensor", record: Record) -> Record:
    """Returns the record as it will be read back."""
    import safetensors.torch

    data = safetensors.torch.save({"value": noise.detach().cpu().contiguous().clone()})
    digest = hashlib.sha256(path.stem.encode() + data + image.tobytes()).hexdigest()[:32]
    text = json.dumps({"format": FORMAT, "id": digest} | record)
    (info := PngInfo()).add_text("record", text)
    info.add(NOISE, data, after_idat=True)
    with files.writable(), replacing(path) as file:
        image.save(file, "PNG", pnginfo=info, compress_level=1)  # the default takes far longer
    return dict(json.loads(text))
