"""Which files of a folder are its samples."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from oracle_repro.errors import InputError
from oracle_repro.images import SUFFIXES, entries, is_image

DEEPEST = 4  # levels of subfolders
SHEET = re.compile(r"(grid|montage|collage|contact[\W_]*sheet)[\W\d_]*", re.IGNORECASE)


def some(names: Iterable[object], most: int = 5) -> str:
    """In quotes, so that no name can steer the terminal."""
    shown = [repr(str(name)) for name in names]
    if shown[most:]:
        shown[most:] = [f"{len(shown) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


@dataclass
class Listing:
    """Its paths start at the folder, and are in natural order."""

    folder: Path
    files: list[Path] = field(default_factory=list)
    sheets: list[Path] = field(default_factory=list)  # pictures of several samples
    aside: list[Path] = field(default_factory=list)  # in a subfolder of a folder with samples

    @property
    def images(self) -> list[Path]:
        return [*self.files, *self.sheets, *self.aside]

    @cached_property
    def by_name(self) -> dict[Path | tuple[str, ...], Path]:
        return {key: f for f in self.images for key in (f, (*f.parent.parts, f.stem))}

    def find(self, path: Path, parts: tuple[str, ...]) -> Path | None:
        """The image at this path, or else the one with these parts and any ending."""
        return self.by_name.get(path) or self.by_name.get(parts)

    def repeating_subfolders(self, prompts: int) -> list[str]:
        """Those that each seem to hold a whole run, as one for each method or seed does."""
        names = defaultdict(set)
        for file in self.files:
            names[file.parts[0]].add(file.parts[1:])
        first, *others = names.values() or [set()]
        is_whole = 1 < prompts <= len(first) and not len(first) % prompts and len(names) != prompts
        return list(names) if others and is_whole and all(x == first for x in others) else []

    def left_out(self, used: Iterable[Path] = ()) -> list[str]:
        kinds = {"as contact sheets": self.sheets, "as they lie beside the samples": self.aside}
        taken = set(used)
        unused = {why: [f for f in files if f not in taken] for why, files in kinds.items()}
        return [f"Left out, {why}: {some(files, 2)}." for why, files in unused.items() if files]


def list_images(folder: Path, texts: Iterable[str] = ()) -> Listing:
    """The folder's own images, or if it has none, those of its subfolders. `texts` are the prompts,
    of which one could be "grid"."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    listing = Listing(folder)
    prompted = {match[1].lower() for text in texts if (match := SHEET.fullmatch(text))}

    def visit(inner: Path, into: list[Path]) -> None:
        paths = entries(folder / inner)
        subfolders = dict.fromkeys(inner / path.name for path in paths if path.is_dir())
        # GenEval's layout has each prompt's images in `samples`.
        samples = inner / "samples" if inner.parts and inner / "samples" in subfolders else None
        before = len(into)
        for name in (inner / path.name for path in paths if is_image(path)):
            sheet = SHEET.fullmatch(name.stem)
            # Some scripts join the images of `a cat/` into `a cat.png`.
            if (sheet and sheet[1].lower() not in prompted) or name.with_suffix("") in subfolders:
                listing.sheets.append(name)
            else:
                (listing.aside if samples else into).append(name)
        has_own = len(into) > before
        for subfolder in subfolders if len(inner.parts) < DEEPEST else ():
            visit(subfolder, listing.aside if has_own or samples not in (None, subfolder) else into)

    visit(Path(), listing.files)
    if not listing.images:
        raise InputError(f"{folder} holds no images ({', '.join(SUFFIXES)}).")
    return listing
