"""The parts of a file's name, and whether a folder's names all have one shape.

A script names all its images alike. So a name of another shape, such as "5 copy" or "cat_grid", is
a sign of an image that is no sample, or of evidence that was misread.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from oracle_repro.prompts.pairing.listing import some

TOKEN = re.compile(r"\d+|[^\W\d_]+")
HASH = re.compile(r"(?<![^\W_])(?:[\da-f]{4,}|\d+)(?![^\W_])|\d+")  # or any number
# A number after this is a seed, or counts a prompt's samples as in GenEval's layout.
BEFORE_SEED = re.compile(r"(?:seeds?|\d/samples/)[\W_]*$")
# One after these counts a prompt's samples too, unless it is the only one that varies.
BEFORE_REPEAT = re.compile(r"(?<![^\W\d_])(?:s|run|rep|repeat|trial|iter)[\W_]*$")
BEFORE_PROMPT = re.compile(r"(?:^|/|(?<![^\W\d_])(?:p|prompt|id|idx)[\W_]*)$")


class Mark(NamedTuple):
    """The evidence in one name: the prompts that it points to, and the text on each side of it."""

    owners: frozenset[int]
    before: str
    after: str


Marks = dict[Path, Mark]


def fold(text: str) -> str:
    """Without case or accents, which file systems and scripts change."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", text.casefold())
    return "".join(each for each in decomposed if not unicodedata.category(each).startswith("M"))


def letters(text: str) -> str:
    """What is left of a text however it was made into a file's name. Digits stay too."""
    return "".join(TOKEN.findall(fold(text)))


def name_of(file: Path) -> str:
    return fold(file.as_posix().removesuffix(file.suffix))


@lru_cache(4096)
def shape(text: str) -> tuple[str, ...]:
    """Its words and slashes, with a 0 for each number or hash."""
    return tuple(re.findall(r"0|/|[^\W\d_]+", HASH.sub(" 0 ", text)))


def unlike(
    shapes: Mapping[Path, Hashable], usual: Counter[Hashable]
) -> Iterator[tuple[Path, Path]]:
    """Each file whose shape is not the most usual of these, with a file whose shape is."""
    model = max(shapes, key=lambda file: (usual[shapes[file]], -len(file.name)))
    return ((file, model) for file, own in shapes.items() if own != shapes[model])


def earlier_numbers(marks: Marks) -> set[tuple[tuple[bool, int], ...]]:
    """The numbers before the evidence that count no repeats; with each, whether it stands where a
    prompt's number would."""

    def numbers(text: str) -> Iterator[tuple[bool, int]]:
        for number in re.finditer(r"\d+", text):
            before = text[: number.start()]
            if not (BEFORE_SEED.search(before) or BEFORE_REPEAT.search(before)):
                yield bool(BEFORE_PROMPT.search(before)), int(number[0])

    return {tuple(numbers(before)) for before in {mark.before for mark in marks.values()}}


def is_of_first_prompt(marks: Marks) -> bool:
    """As "prompt0_3" is, in a run that has not got further."""
    first, *others = earlier_numbers(marks) or [()]
    return not others and ((True, 0) in first or (True, 1) in first)


def either_number(files: Iterable[Path]) -> str:
    return f"The order is unclear: either number in {some(list(files)[-1:])} could be the prompt's."


def odd_names(marks: Marks, across: bool) -> list[str]:
    """One prompt's images must be named alike. With `across`, so must those of all the prompts, in
    the name of the file or folder that holds the evidence."""
    whole = {file: (shape(mark.before), shape(mark.after)) for file, mark in marks.items()}
    by_prompt: dict[frozenset[int], dict[Path, Hashable]] = defaultdict(dict)
    for file, mark in marks.items():
        by_prompt[mark.owners][file] = whole[file]
    usual: Counter[Hashable] = Counter(whole.values())
    odd = dict(pair for own in by_prompt.values() for pair in unlike(own, usual))
    if across and marks:
        near = {
            file: (shape(mark.before.rpartition("/")[2]), shape(mark.after.partition("/")[0]))
            for file, mark in marks.items()
        }
        odd |= dict(unlike(near, Counter(near.values())))
    faults = []
    if odd:
        faults.append(f"These are not named like {some([next(iter(odd.values()))])}: {some(odd)}.")
    stems = Counter(file.with_suffix("") for file in marks)
    if twice := [file for file in marks if stems[file.with_suffix("")] > 1]:
        faults.append(f"These are in two formats under one name: {some(twice)}.")
    return faults
