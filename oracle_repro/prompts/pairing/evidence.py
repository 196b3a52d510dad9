"""What one kind of evidence says of a folder's images, and whether that settles them all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from oracle_repro.prompts.pairing.listing import some
from oracle_repro.prompts.prompt import Prompt

Owners = dict[Path, frozenset[int]]  # for an image, the places of the prompts that it may be for


class Unclear(Exception):
    """Why a folder cannot be paired. Each argument is a sentence."""


class Misordered(Unclear):
    """The names show that the images are not in the prompts' order, so that must not be advised."""


@dataclass(frozen=True)
class Evidence:
    rule: str  # completes "paired …"
    lack: str  # completes "These images …", of those that it says nothing about
    owners: Owners
    doubts: list[str] = field(default_factory=list)
    oddities: list[str] = field(default_factory=list)  # doubts that a user may overrule
    is_stated: bool = False  # by a file, and not read off a name
    means_all: bool = False  # an image with several owners is for each of them

    @cached_property
    def covered(self) -> set[int]:
        return set().union(*set(self.owners.values()))

    def faults(self, files: Sequence[Path], prompts: Sequence[Prompt]) -> Iterator[str]:
        """Why it does not give every image one prompt, and every prompt an image."""
        yield from self.doubts + self.oddities
        if unowned := [file for file in files if file not in self.owners]:
            yield f"These images {self.lack}: {some(unowned)}."
        for file, places in () if self.means_all else self.owners.items():
            if (
                len(places) > 1
                and len({(prompts[n].meaning, prompts[n].group) for n in places}) > 1
            ):
                texts = (prompts[place].text for place in sorted(places))
                yield f"{some([file])} fits several prompts: {some(texts, 3)}."
                break
        if bare := [prompt for place, prompt in enumerate(prompts) if place not in self.covered]:
            yield f"These prompts have no image: {some(p.file_name or p.text for p in bare)}."

    def pairs(self) -> list[tuple[int, Path]]:
        """In the order of the prompts."""
        most = None if self.means_all else 1
        found = [(n, file) for file, own in self.owners.items() for n in sorted(own)[:most]]
        return sorted(found, key=lambda pair: pair[0])
