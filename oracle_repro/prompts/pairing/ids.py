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
    earlier_numbers,
    either_number,
    fold,
    is_of_first_prompt,
    odd_names,
    shape,
)
from oracle_repro.prompts.prompt import Prompt


def plain(text: str) -> str:
    """Scripts pad a number with zeros."""
    return text.lstrip("0") or "0" if text.isdecimal() else text


def ids_of(prompts: Sequence[Prompt], column: str | None = None) -> list[str]:
    """A `file_name` is an id too, so that it is found in a longer name. "" where there is none."""
    names = (p.id or p.file_name if column is None else p.keys.get(column) for p in prompts)
    return [plain(fold(parts_of(x)[-1] if "." in x else x)) if x else "" for x in names]


def other_id_columns(prompts: Sequence[Prompt]) -> list[str]:
    """Those in which every prompt has a value of its own."""
    values = {column: {prompt.keys.get(column) for prompt in prompts} for column in prompts[0].keys}
    return [column for column, own in values.items() if len(own - {None}) == len(prompts) > 1]


def are_dense(ids: list[str]) -> bool:
    """Then a number that counts something else can be one of them in every name."""
    numbers = [int(own) for own in ids if own.isdecimal() and len(own) < 10]
    return len(numbers) == len(ids) and max(numbers) - min(numbers) < 2 * len(ids)


def are_positions(ids: list[str]) -> bool:
    """Such ids say no more than the order does, and a script may count from another start."""
    is_short = ids[0].isdecimal() and len(ids[0]) < 10
    return is_short and ids == [str(int(ids[0]) + step) for step in range(len(ids))]


def by_id(names: Mapping[Path, str], ids: list[str], column: str = "id") -> Evidence:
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
    oddities = odd_names(best, across=False)
    if best and are_dense(ids) and (len(earlier_numbers(best)) > 1 or is_of_first_prompt(best)):
        oddities.append(either_number(best))
    owners = {file: mark.owners for file, mark in best.items()}
    lack = "have no prompt's id in their names"
    return Evidence(f"by the {column} in each name", lack, owners, doubts, oddities)
