"""Finds the image that each prompt's `file_name` means."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from oracle_repro.images import SUFFIXES
from oracle_repro.prompts.pairing.evidence import Evidence
from oracle_repro.prompts.pairing.listing import Listing, some
from oracle_repro.prompts.prompt import Prompt


def parts_of(file_name: str) -> tuple[str, ...]:
    """With either kind of slash, and without an image's ending, as COCO's .jpg may be a .png."""
    path = PureWindowsPath(file_name)
    return (*path.parent.parts, path.stem if path.suffix.lower() in SUFFIXES else path.name)


def by_file_name(listing: Listing, prompts: Sequence[Prompt]) -> Evidence:
    """A `file_name` means the image whose path ends most like it, so the list may be from above."""
    named = {place: prompt.file_name for place, prompt in enumerate(prompts) if prompt.file_name}
    files = listing.images if named else []
    endings, root = defaultdict(list), listing.folder.absolute().parts
    for file in files:
        parts = (*root, *file.parent.parts, file.stem)
        for start in range(len(parts)):
            endings[parts[start:]].append(file)
    claims: dict[Path, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
    doubts = []
    for place, name in named.items():
        parts = parts_of(name)
        tails = ((*root, *parts), *(parts[start:] for start in range(len(parts))))
        tail = next((tail for tail in tails if tail in endings), ())
        found = endings.get(tail, [])
        found = [file for file in found if name.endswith(file.suffix)] or found
        if found[1:]:
            doubts.append(f"The file_name {name!r} could mean {some(found)}.")
        for file in found[:1]:
            claims[file][len(tail)].add(place)
    owners = {file: frozenset(claims[file][max(claims[file])]) for file in files if file in claims}
    lack = "are no prompt's file_name"
    return Evidence(
        "by the prompts' file_name", lack, owners, doubts[:1], is_stated=True, means_all=True
    )
