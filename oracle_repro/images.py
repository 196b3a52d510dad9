"""Reads images as the metrics take them: upright, in 8-bit RGB, and of a bounded size."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import PIL.Image
from PIL import ImageOps
from PIL.Image import Image

from oracle_repro.errors import InputError

SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", ".heic")
KEPT_PIXELS = 2**27  # half a gigabyte
BLANKED = "blanked"  # in an image's `info`, if a safety checker made it black
BACKGROUND = "white"  # behind transparent pixels
LONGEST_SIDE = 8192
MOST_ELONGATION = 32  # scorers enlarge the shorter side, and the longer one with it


Box = Sequence[float]  # left, top, right, bottom; y points down


@dataclass(frozen=True)
class Detection:
    """One object as a detector reports it, before any threshold."""

    label: str
    score: float
    box: Box
    color: str | None = None


def fault(image: Image) -> str | None:
    if max(image.size) > min(LONGEST_SIDE, MOST_ELONGATION * min(image.size)):
        return (
            f"it is {image.width}×{image.height}, and a side may be at most {LONGEST_SIDE} pixels "
            f"and {MOST_ELONGATION} times the other"
        )
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to white
        return "it has more than 8 bits of grey; save it with 8"
    return None


def is_blanked(image: Image) -> bool:
    return BLANKED in getattr(image, "info", ())


def as_rgb(image: Image) -> Image:
    if not isinstance(image, Image):
        raise InputError(f"Each image must be a PIL image, not a {type(image).__name__}.")
    if reason := fault(image):
        raise InputError(f"Cannot score an image: {reason}.")
    if (
        image.has_transparency_data
    ):  # what lies under a clear pixel is arbitrary, and no one sees it
        backdrop = PIL.Image.new("RGBA", image.size, BACKGROUND)
        image = PIL.Image.alpha_composite(backdrop, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def read_image(file: Path | IO[bytes], name: str) -> Image:
    try:
        with warnings.catch_warnings(action="ignore"), PIL.Image.open(file) as image:
            if not (reason := fault(image)):  # from the header, before any pixel is decoded
                return as_rgb(ImageOps.exif_transpose(image))
    except PIL.UnidentifiedImageError:
        reason = "it is not an image that Pillow reads"
    except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError) as error:
        reason = str(error).rstrip(".")
    raise InputError(f"Cannot read {name}: {reason}.")


def has_alpha(file: Path) -> bool:
    """From its header alone."""
    with warnings.catch_warnings(action="ignore"), PIL.Image.open(file) as image:
        return image.has_transparency_data


def entries(folder: Path) -> list[Path]:
    """In natural order, 2 before 10, and without the hidden files that systems leave."""

    def key(path: Path) -> tuple[list[str | int], str]:
        parts = re.split(r"([0-9]+)", path.stem.casefold())
        return [int(part) if i % 2 else part for i, part in enumerate(parts)], path.name

    visible = (path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    return sorted(visible, key=key)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def read_images(files: Sequence[Path]) -> Iterator[Image]:
    return (read_image(file, str(file)) for file in files)


def check_images(files: Sequence[Path], kept: dict[Path, Image]) -> dict[Path, tuple[int, int]]:
    """Decode every image, so that all the bad ones are named at once. Returns their sizes, and
    leaves the first ones in `kept`, so that no metric need decode them again."""
    sizes, faults, pixels = {}, [], 0
    for file in files:
        try:
            sizes[file] = (image := read_image(file, str(file))).size
            if (pixels := pixels + image.width * image.height) <= KEPT_PIXELS:
                kept[file] = image
        except InputError as error:
            faults.append(str(error))
    if faults:
        more = [f"And {len(faults) - 20} more."] if faults[20:] else []
        raise InputError("\n".join(faults[:20] + more))
    return sizes
