"""Finds the prompts' ids in the files' names."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

from oracle_repro.prompts.pairing.evidence import Evidence
from oracle_repro.prompts.pairing.file_names import parts_of
from oracle_repro.prompts.pairing.listing import some
from oracle_repro.prompts.pairing.shapes import (
    BEFORE_SEED,
    TOKEN,
    Mark,
    Marks,
    fold,
    odd_names,
    shape,
)
from oracle_repro.prompts.prompt import Prompt


def plain(text: str) -> str:
    """Scripts pad a number with zeros."""
    return text.lstrip("0") or "0" if text.isdecimal() else text


def ids_of(prompts: Sequence[Prompt]) -> list[str]:
    """A `file_name` is an id too, so that it is found in a longer name. "" where there is none."""
    names = (prompt.id or prompt.file_name for prompt in prompts)
    return [
        plain(fold(parts_of(name)[-1] if "." in name else name)) if name else "" for name in names
    ]


def are_positions(ids: list[str]) -> bool:
    """Such ids say no more than the order does, and a script may count from another start."""
    is_short = ids[0].isdecimal() and len(ids[0]) < 10
    return is_short and ids == [str(int(ids[0]) + step) for step in range(len(ids))]


def by_id(names: Mapping[Path, str], ids: list[str]) -> Evidence:
    """The id must be at the same place in every name, or a seed could be taken for one."""
    places: dict[str, set[int]] = defaultdict(set)
    for place, own in enumerate(ids):
        places[own].add(place)
    places.pop("", None)
    slots: dict[Hashable, Marks] = defaultdict(dict)
    for file, name in names.items() if places else ():
        tokens = list(TOKEN.finditer(name))
        spans = ((a.start(), b.end()) for i, a in enumerate(tokens) for b in tokens[i:])
        found = [
            (end - start, start, end) for start, end in spans if plain(name[start:end]) in places
        ]
        for _, start, end in sorted(found):  # of two at one place, the longer stays
            if not BEFORE_SEED.search(before := name[:start]):
                mark = Mark(frozenset(places[plain(name[start:end])]), before, name[end:])
                slots["after", shape(before)][file] = slots["before", shape(mark.after)][file] = (
                    mark
                )

    def reach(marks: Marks) -> tuple[int, int]:
        return len({mark.owners for mark in marks.values()}), len(marks)

    best = max(slots.values(), key=reach, default={})
    doubts = []
    rivals = (marks for marks in slots.values() if reach(marks) == reach(best))
    if torn := [
        f for marks in rivals for f in best if marks.get(f, best[f]).owners != best[f].owners
    ]:
        doubts.append(f"Two parts of a name such as {some(torn[:1])} could each be the id.")
    owners = {file: mark.owners for file, mark in best.items()}
    lack = "have no prompt's id in their names"
    return Evidence("by the id in each name", lack, owners, doubts, odd_names(best, across=False))
