"""Pairs the images in a user's folder with their prompts."""

import re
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


def by_name(folder: Path, files: list[Path], prompts: list[Prompt]) -> Pairing | None:
    """Where the names tell which image is whose, their order must not decide it."""
    if all(prompt.file_name for prompt in prompts):
        stems = {file.stem: file for file in files}  # COCO's names, whatever the format
        named = [folder / str(prompt.file_name) for prompt in prompts]
        found = [path if path.is_file() else stems.get(path.stem, path) for path in named]
        missing = [path for path in found if not path.is_file()]
        if not missing:
            return Pairing(found, prompts, "by the prompts' file_name")
        if len(missing) < len(found):
            raise InputError(
                f"{len(missing)} of the prompts' files are missing: {missing[0]} is one."
            )
    texts = {words(prompt.text): prompt for prompt in prompts}
    if len(texts) == len(prompts) and sorted(words(file.stem) for file in files) == sorted(texts):
        return Pairing(files, [texts[words(file.stem)] for file in files], "by their names")
    return None


def by_subfolder(folder: Path, prompts: list[Prompt]) -> Pairing:
    subfolders = [path for path in entries(folder) if path.is_dir()]
    # GenEval's layout has its images in `samples`, and beside that a grid of them.
    groups = [image_files(f / "samples" if (f / "samples").is_dir() else f) for f in subfolders]
    if not any(groups):
        raise InputError(f"{folder} holds no images ({', '.join(SUFFIXES)}).")
    if len(groups) != len(prompts):
        raise InputError(f"{folder} has {len(groups)} subfolders for {len(prompts)} prompts.")
    for subfolder, group in zip(subfolders, groups, strict=True):
        if len(group) != len(groups[0]):
            raise InputError(
                f"{subfolder} has {len(group)} images, but {subfolders[0]} has {len(groups[0])}."
            )
    named = [prompt for prompt in prompts for _ in groups[0]]
    return Pairing([file for group in groups for file in group], named, "one subfolder a prompt")


def pair_up(folder: Path, prompts: list[Prompt], per_prompt: int = 1) -> Pairing:
    check_integer("per-prompt", per_prompt, 1, 10**6)
    files = image_files(folder)
    if pairing := by_name(folder, files, prompts):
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
    return Pairing(files, [p for p in prompts for _ in range(per_prompt)], "in the order of names")
