"""Pairs the images in a user's folder with their prompts."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from oracle_repro.errors import InputError, check_integer
from oracle_repro.images import SUFFIXES, entries, image_files
from oracle_repro.prompts.prompt import Prompt


@dataclass(frozen=True)
class Pairing:
    files: list[Path]
    prompts: list[Prompt]  # one for each file
    rule: str


def words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", text.casefold()))


def by_file_name(folder: Path, files: list[Path], prompts: list[Prompt]) -> Pairing | None:
    """None if the folder has none of the named files, so that the names must be of other images."""
    stems = Counter(file.stem for file in files)
    # COCO's names, whatever the format.
    others = {folder / file.stem: file for file in files if stems[file.stem] == 1}
    named = [folder / prompt.file_name for prompt in prompts if prompt.file_name]
    found = [
        path if path.is_file() else others.get(path.parent / path.stem, path) for path in named
    ]
    missing = [path for path in found if not path.is_file()]
    if len(missing) == len(found):
        return None
    if len(found) < len(prompts):
        raise InputError(f"Only {len(found)} of the {len(prompts)} prompts have a file_name.")
    if missing:
        raise InputError(f"{len(missing)} of the prompts' files are missing, such as {missing[0]}.")
    if unused := sorted(set(files) - set(found)):
        raise InputError(f"{len(unused)} of the images have no prompt, such as {unused[0]}.")
    return Pairing(found, prompts, "by the prompts' file_name")


def in_prompt_order(paths: list[Path], prompts: list[Prompt], each: int) -> list[Path]:
    """Where names tell whose an image or a subfolder is, the alphabet must not decide it."""
    places = {words(prompt.text): place for place, prompt in enumerate(prompts)}

    def owner(path: Path) -> int | None:
        name = words(path.name if path.is_dir() else path.stem)
        numbered = name[:-1] if name and name[-1].isdigit() else name
        return places.get(name, places.get(numbered)) if numbered else None

    owners = {path: place for path in paths if (place := owner(path)) is not None}
    if len(owners) == len(paths):
        paths = sorted(paths, key=owners.__getitem__)
    for index, path in enumerate(paths):
        if path in owners and owners[path] != places[words((given := prompts[index // each]).text)]:
            raise InputError(
                f"{path} is named after one prompt, but its place is that of {given.text!r}; "
                "number the images, or give each prompt a file_name."
            )
    return paths


def by_subfolder(folder: Path, prompts: list[Prompt]) -> Pairing:
    subfolders = [path for path in entries(folder) if path.is_dir()]
    if not subfolders:
        raise InputError(f"{folder} holds no images ({', '.join(SUFFIXES)}).")
    if len(subfolders) != len(prompts):
        raise InputError(f"{folder} has {len(subfolders)} subfolders for {len(prompts)} prompts.")
    subfolders = in_prompt_order(subfolders, prompts, 1)
    # GenEval's layout has its images in `samples`, and beside that a grid of them.
    groups = [image_files(f / "samples" if (f / "samples").is_dir() else f) for f in subfolders]
    for subfolder, group in zip(subfolders, groups, strict=True):
        if len(group) != (most := len(groups[0]) or 1):
            raise InputError(f"{subfolder} has {len(group)} images, where {most} were expected.")
    named = [prompt for prompt in prompts for _ in groups[0]]
    return Pairing([file for group in groups for file in group], named, "one subfolder a prompt")


def pair_up(folder: Path, prompts: list[Prompt], per_prompt: int = 1) -> Pairing:
    check_integer("per-prompt", per_prompt, 1, 10**6)
    files = image_files(folder)
    if pairing := by_file_name(folder, files, prompts):
        return pairing
    if not files:
        return by_subfolder(folder, prompts)
    if len(files) != per_prompt * len(prompts):
        times, rest = divmod(len(files), len(prompts))
        each = f" with {per_prompt} each" if per_prompt > 1 else ""
        hint = "" if rest else f"; if each has {times} in a row, pass --per-prompt {times}"
        raise InputError(
            f"{folder} has {len(files)} images for {len(prompts)} prompts{each}{hint}."
        )
    named = [prompt for prompt in prompts for _ in range(per_prompt)]
    return Pairing(
        in_prompt_order(files, prompts, per_prompt), named, "in order, or by their names"
    )
