"""Pairs by order: where the names are a gapless numbering, or where the user asks for it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from oracle_repro.prompts.pairing.evidence import Evidence, Misordered, Unclear
from oracle_repro.prompts.pairing.listing import some
from oracle_repro.prompts.pairing.shapes import (
    BEFORE_REPEAT,
    BEFORE_SEED,
    Mark,
    either_number,
    is_of_first_prompt,
    odd_names,
    shape,
)

Numbers = dict[Path, re.Match[str]]  # the number at one place in each name
# A hash is matched too, so that its digits are not taken for numbers.
NUMBER = re.compile(
    r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|(?<![a-z\d])(?=\d*[a-f])[\da-f]{8,}|\d+"
)


def varying_numbers(names: Mapping[Path, str]) -> list[Numbers]:
    """From left to right, the numbers that most names have at one place, and that vary."""
    slots: dict[tuple[str, ...], Numbers] = defaultdict(dict)
    for file, name in names.items():
        for number in (found for found in NUMBER.finditer(name) if found[0].isdecimal()):
            slots[shape(name[: number.start()])][file] = number
    common = (slots[key] for key in sorted(slots, key=len) if 2 * len(slots[key]) > len(names))
    return [slot for slot in common if len({int(number[0]) for number in slot.values()}) > 1]


def follows(label: re.Pattern[str], slot: Numbers) -> bool:
    number = next(iter(slot.values()))
    return bool(label.search(number.string[: number.start()]))


def cycles_otherwise(reading: Evidence, slots: list[Numbers]) -> bool:
    """A number with few values, such as a seed, must vary among each prompt's images, unless it is
    the prompt's own. Otherwise the images came in another order, or the run is not whole."""
    for slot in slots:
        seen = defaultdict(set)
        for file in slot.keys() & reading.owners.keys():
            seen[reading.owners[file]].add(int(slot[file][0]))
        every = set().union(*seen.values())
        is_own = len(every) == len(seen) and all(len(own) == 1 for own in seen.values())
        needed = min(len(every), max(2, len(slot) // len(seen)))
        if 2 * len(every) <= len(slot) and not is_own and min(map(len, seen.values())) < needed:
            return True
    return False


def miscount(images: int, prompts: int, per_prompt: int | None) -> str:
    times, rest = divmod(images, prompts)
    each = f" with {per_prompt} each" if per_prompt else ""
    hint = (
        "" if rest or times == 1 else f"; if each has {times} in a row, pass --per-prompt {times}"
    )
    return f"There are {images:,} images for {prompts:,} prompts{each}{hint}."


def gaps(slot: Numbers) -> Iterator[str]:
    by_value = {int(number[0]): (file, number) for file, number in slot.items()}
    missing = []
    for value, following in pairwise(sorted(by_value)):
        if following > value + 1:
            file, number = by_value[value]
            digits = f"{value + 1:0{len(number[0])}}"
            name = number.string[: number.start()] + digits + number.string[number.end() :]
            missing.append(name + file.suffix)
    if len(missing) > max(2, len(by_value) / 2) or max(by_value) - min(by_value) > 3 * len(
        by_value
    ):
        yield (
            f"The numbers in names such as {some(slot, 2)} do not count up by one. If they are "
            "ids, give the prompts an id column."
        )
    elif missing:
        yield f"The numbering has gaps, where these would be: {some(missing)}."


def by_counter(slot: Numbers, prompts: int, per_prompt: int | None) -> Evidence:
    """The number counts the prompts, or else all the images, with `per_prompt` in a row."""
    values = {file: int(number[0]) for file, number in slot.items()}
    counts, first, doubts = Counter(values.values()), min(values.values()), list(gaps(slot))
    run = per_prompt if per_prompt and len(counts) == len(slot) == per_prompt * prompts else 1
    if len(counts) != run * prompts and not (doubts and len(slot) == prompts):
        is_flat = len(counts) == len(slot)
        wrong = f"The names have {len(counts):,} different numbers, for {prompts:,} prompts."
        doubts.append(miscount(len(slot), prompts, per_prompt) if is_flat else wrong)
    marks = {
        file: Mark(
            frozenset([(values[file] - first) // run]), n.string[: n.start()], n.string[n.end() :]
        )
        for file, n in slot.items()
    }
    doubts += odd_names(marks, across=True) + [either_number(slot)] * is_of_first_prompt(marks)
    usual = Counter(counts.values()).most_common(1)[0][0]
    if not doubts and (uneven := [file for file in slot if counts[values[file]] != usual]):
        doubts.append(f"Most numbers have {usual} of the images, but not those of {some(uneven)}.")
    rule = f"by the number in each name, from {first}" + f", {run} in a row" * (run > 1)
    owners = {file: mark.owners for file, mark in marks.items()}
    return Evidence(f"{rule}, in the prompts' order", "have no such number", owners, doubts)


def by_numbering(names: Mapping[Path, str], prompts: int, per_prompt: int | None) -> Evidence:
    every = varying_numbers(names)
    unseeded = [slot for slot in every if not follows(BEFORE_SEED, slot)]
    if not (slots := [slot for slot in unseeded if not follows(BEFORE_REPEAT, slot)] or unseeded):
        raise Unclear(
            f"The names hold no id or words of a prompt, and no numbering: {some(names, 3)}."
        )
    readings = [by_counter(slot, prompts, per_prompt) for slot in slots]
    fits = [i for i, x in enumerate(readings) if not x.doubts and len(x.owners) == len(names)]
    guess = readings[fits[0]] if fits else by_counter(slots[0], prompts, len(names) // prompts)
    if not guess.doubts and cycles_otherwise(guess, every):
        raise Misordered(
            f"Another number in names such as {some(names, 2)} repeats in a way that does not fit "
            "the prompts' order. The run may be unfinished, or do all prompts for each seed."
        )
    if not fits:
        lacking = [file for file in names if file not in readings[0].owners]
        unlike = [f"These are not numbered like the others: {some(lacking)}."] * bool(lacking)
        raise Unclear(*readings[0].doubts, *unlike)
    starts = [min(int(number[0]) for number in slot.values()) for slot in slots]
    rivals = (readings[i] for i in fits if starts[i] <= max(1, starts[fits[0]]))
    # A later number may count the images of a batch, unless it differs in every name.
    if (fits[0] and len(names) > prompts) or any(x.owners != guess.owners for x in rivals):
        raise Unclear(either_number(names))
    return guess


def by_order(files: Sequence[Path], prompts: int, per_prompt: int | None) -> Evidence:
    """Whatever the names say: the subfolders in natural order, or else the images."""
    subfolders = {name: n for n, name in enumerate(dict.fromkeys(f.parts[0] for f in files))}
    if len(subfolders) > 1 and all(file.parts[1:] for file in files):
        places, rule = [subfolders[file.parts[0]] for file in files], "one subfolder a prompt"
        fault = f"There are {len(subfolders):,} subfolders for {prompts:,} prompts."
    else:
        run = per_prompt or 1
        places, rule = [n // run for n in range(len(files))], f"{run} in a row for each prompt"
        fault = miscount(len(files), prompts, per_prompt)
    owners = {file: frozenset([place]) for file, place in zip(files, places, strict=True)}
    fits = set(places) == set(range(prompts))
    return Evidence(f"in the order of their names, {rule}", "", owners, [fault] * (not fits))
