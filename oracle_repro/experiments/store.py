"""Keeps each latent, image and score under a key of all that affects it.

An entry is one ordinary file, written whole or not at all. It carries its own record: the format,
the fields of its key, and what made it. docs/store.md describes the format.
"""

import errno
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import PIL.Image
import safetensors.torch
import torch
from PIL.Image import Image
from PIL.PngImagePlugin import PngInfo
from safetensors import SafetensorError, safe_open
from torch import Tensor

from oracle_repro.errors import StoreError
from oracle_repro.writing import replacing

FORMAT = 1
DEFAULT_STORE = Path("outputs/store")
SUFFIXES = {"latents": ".safetensors", "images": ".png", "scores": ".safetensors"}
SUFFIXES |= {"runs": ".json", "probes": ".json"}  # notes: a record, and nothing else

Record = dict[str, Any]


def key_of(fields: Record) -> str:
    # A setting typed as 1 is the same as one typed as 1.0.
    plain = json.loads(json.dumps(fields), parse_int=float)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()


def checksum(record: str, tensor: Tensor) -> str:
    form = f"{record} {tensor.dtype} {list(tensor.shape)}".encode()
    return hashlib.sha256(form + tensor.flatten().view(torch.uint8).numpy().tobytes()).hexdigest()


@dataclass(frozen=True)
class Entry:
    record: Record
    tensor: Tensor


class Store:
    def __init__(self, root: Path) -> None:
        """Nothing is written until an entry is."""
        self.root = root.expanduser()
        self.damaged: set[Path] = set()  # the files that could not be trusted, and count as absent
        if self.root.exists() and not self.root.is_dir():
            raise StoreError(f"The store {root} is a file; give a folder.")

    def path(self, kind: str, key: str) -> Path:
        return self.root / kind / key[:2] / (key + SUFFIXES[kind])

    def parse(self, text: str, key: str) -> Record:
        record: Record = json.loads(text)
        if record["format"] > FORMAT:
            raise StoreError(
                f"The store {self.root} has format {record['format']}, and this version reads "
                f"{FORMAT}; upgrade oracle-repro."
            )
        if key_of(record["key"]) != key:
            raise ValueError("another entry's file")
        return record

    @contextmanager
    def checking(self, path: Path) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            pass
        except StoreError:
            raise
        except (OSError, ValueError, LookupError, TypeError, SyntaxError, SafetensorError):
            # Redoing days of work is no answer to a wrong permission or a lost mount: such a file
            # cannot be read at all, and that error is raised from here.
            path.read_bytes()
            self.damaged.add(path)

    def read(self, kind: str, key: str) -> Entry | None:
        """A latent or a score."""
        with self.checking(path := self.path(kind, key)):
            data = path.read_bytes()
            with safe_open(path, "pt") as file:
                about = file.metadata()
            tensor = safetensors.torch.load(data)["value"]
            if checksum(about["record"], tensor) != about["sha256"]:
                raise ValueError("changed since it was written")
            return Entry(self.parse(about["record"], key), tensor)
        return None

    def has(self, kind: str, key: str) -> bool:
        if kind != "images":
            return self.read(kind, key) is not None
        with self.checking(path := self.path(kind, key)), PIL.Image.open(path) as image:
            text = image.info["record"]
            image.verify()  # PNG's own checksums, without the cost of decoding
            self.parse(text, key)
            return True
        return False

    def keys(self, kind: str) -> list[str]:
        return sorted(path.stem for path in (self.root / kind).glob(f"*/[!.]*{SUFFIXES[kind]}"))

    def note(self, kind: str, key: str) -> Record | None:
        with self.checking(path := self.path(kind, key)):
            saved = json.loads(path.read_bytes())
            text = json.dumps(saved["record"])
            if hashlib.sha256(text.encode()).hexdigest() != saved["sha256"]:
                raise ValueError("changed since it was written")
            return self.parse(text, key)
        return None

    def read_note(self, kind: str, fields: Record) -> Record | None:
        return self.note(kind, key_of(fields))

    def write_note(self, kind: str, fields: Record, **about: Any) -> Record:
        """Returns the record as it will be read back."""
        text = json.dumps({"format": FORMAT, "key": fields} | about)
        digest = hashlib.sha256(text.encode()).hexdigest()
        with self.writable(), replacing(self.path(kind, key_of(fields))) as file:
            file.write(f'{{"sha256": "{digest}", "record": {text}}}'.encode())
        return dict(json.loads(text))

    def image(self, key: str) -> Image:
        with PIL.Image.open(self.path("images", key)) as image:
            return image.convert("RGB")

    @contextmanager
    def writable(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            advice = "free some space" if full else "choose another --store"
            raise StoreError(
                f"Cannot write in the store {self.root} ({error.strerror}); {advice} and run "
                "again. What was finished is kept."
            ) from error

    def write(self, kind: str, fields: Record, value: Tensor | Image, **about: Any) -> None:
        record = json.dumps({"format": FORMAT, "key": fields} | about)
        with self.writable(), replacing(self.path(kind, key_of(fields))) as file:
            if isinstance(value, Image):
                (info := PngInfo()).add_text("record", record)
                value.save(file, "PNG", pnginfo=info)
            else:
                tensor = value.detach().cpu().contiguous().clone()
                metadata = {"record": record, "sha256": checksum(record, tensor)}
                file.write(safetensors.torch.save({"value": tensor}, metadata))
