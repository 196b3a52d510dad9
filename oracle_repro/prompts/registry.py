"""The prompt sets, by name."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from oracle_repro.downloads.fetch import is_here, own_copy
from oracle_repro.errors import InputError
from oracle_repro.prompts import published
from oracle_repro.prompts.files import read_folder, read_prompts
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.shapes import shapes_prompts


@dataclass(frozen=True)
class PromptSet:
    load: Callable[[], list[Prompt]]
    about: str  # its credit, and what was left out
    source: str = ""  # what it downloads
    size: int = 0  # of a set that must be downloaded

    def is_here(self) -> bool:
        return (
            not self.source
            or is_here(self.source)
            or bool(own_copy(self.source, published.CAPTIONS))
        )


PROMPT_SETS = {
    "drawbench": PromptSet(
        published.drawbench, "DrawBench (Saharia et al. 2022).", "drawbench", 200
    ),
    "pick-a-pic": PromptSet(
        published.pick_a_pic,
        "Pick-a-Pic (Kirstain et al. 2023): the first 100 prompts of Golden Noise's file, less "
        f"{len(published.PICK_A_PIC_EXCLUDED)} model-labelled as sexual or as describing minors.",
        "pick-a-pic",
        89,
    ),
    "geneval": PromptSet(published.geneval, "GenEval (Ghosh et al. 2023).", "geneval", 553),
    "coco": PromptSet(
        published.coco,
        "COCO 2017 val (Lin et al. 2014, CC BY 4.0): each image's first caption.",
        "coco-captions",
        5000,
    ),
    "shapes": PromptSet(partial(shapes_prompts, "report"), "The miniature's split for reporting."),
    "shapes-tuning": PromptSet(
        partial(shapes_prompts, "tuning"), "The miniature's split for making choices."
    ),
}


def load_prompts(name: str | os.PathLike[str], *, column: str | None = None) -> list[Prompt]:
    """A named set, a .txt, .csv, .tsv, .json or .jsonl file, or a folder with a file for each.

    Each prompt has its `text`, and the `id`, `group` and `file_name` that its file gives it.

    Args:
        name: "drawbench", "pick-a-pic", "geneval", "coco", "shapes", "shapes-tuning" or a path.
        column: The column or key of a file that holds the prompts, if it has an unusual name.
    """
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"The prompts must be a set's name or a file, not {name!r}.")
    if isinstance(name, str) and name.lower() in PROMPT_SETS:
        if column is not None:
            raise InputError(f"The set {name} has no columns to choose from.")
        return PROMPT_SETS[name.lower()].load()
    path = Path(name).expanduser()
    if path.is_dir() and str(name):
        return read_folder(path, column)
    if not path.is_file():
        raise InputError(
            f"{str(name)!r} is not a file, a folder or one of {', '.join(PROMPT_SETS)}."
        )
    return read_prompts(path, column)
