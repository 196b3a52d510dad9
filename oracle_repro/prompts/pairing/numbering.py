"""Pairs by order: where the names are a gapless numbering, or where the user asks for it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from oracle_repro.prompts.pairing.evidence import Evidence, Unclear
from oracle_repro.prompts.pairing.listing import some
from oracle_repro.prompts.pairing.shapes import BEFORE_SEED, Mark, odd_names, shape

Numbers = dict[Path, re.Match[str]]  # the number at one place in each name


def counters(names: Mapping[Path, str]) -> list[Numbers]:
    """From left to right, the numbers that most names have at one place, and that vary."""
    slots: dict[tuple[str, ...], Numbers] = defaultdict(dict)
    for file, name in names.items():
        for number in re.finditer(r"\d+", name):
            if not BEFORE_SEED.search(before := name[: number.start()]):
                slots[shape(before)][file] = number
    common = (slots[key] for key in sorted(slots, key=len) if 2 * len(slots[key]) > len(names))
    return [slot for slot in common if len({int(number[0]) for number in slot.values()}) > 1]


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
    doubts += odd_names(marks, across=True)
    usual = Counter(counts.values()).most_common(1)[0][0]
    if not doubts and (uneven := [file for file in slot if counts[values[file]] != usual]):
        doubts.append(f"Most numbers have {usual} of the images, but not those of {some(uneven)}.")
    rule = "by the number in each name" + f", {run} in a row" * (run > 1)
    owners = {file: mark.owners for file, mark in marks.items()}
    return Evidence(f"{rule}, in the prompts' order", "have no such number", owners, doubts)


def by_numbering(names: Mapping[Path, str], prompts: int, per_prompt: int | None) -> Evidence:
    if not (slots := counters(names)):
        raise Unclear(f"The names hold no prompt's id, words or number: {some(names, 3)}.")
    readings = [by_counter(slot, prompts, per_prompt) for slot in slots]
    fits = [i for i, x in enumerate(readings) if not x.doubts and len(x.owners) == len(names)]
    if not fits:
        lacking = [file for file in names if file not in readings[0].owners]
        unlike = [f"These are not numbered like the others: {some(lacking)}."] * bool(lacking)
        raise Unclear(*readings[0].doubts, *unlike)
    chosen, starts = readings[fits[0]], [min(int(n[0]) for n in slot.values()) for slot in slots]
    rivals = (readings[i] for i in fits if starts[i] <= max(1, starts[fits[0]]))
    # A later number may count the images of a batch, unless it differs in every name.
    if (fits[0] and len(names) > prompts) or any(x.owners != chosen.owners for x in rivals):
        name = some(list(names)[1:2])
        raise Unclear(f"The order is unclear, since either number in {name} could be the prompt's.")
    return chosen


def by_order(files: Sequence[Path], prompts: int, per_prompt: int | None) -> Evidence:
    """Whatever the names say: the subfolders in natural order, or else the images."""
    subfolders = {name: n for n, name in enumerate(dict.fromkeys(f.parts[0] for f in files))}
    if len(subfolders) == prompts and all(len(file.parts) > 1 for file in files):
        places, rule = [subfolders[file.parts[0]] for file in files], "one subfolder a prompt"
    elif len(files) == prompts * (run := per_prompt or 1):
        places, rule = [n // run for n in range(len(files))], f"{run} in a row for each prompt"
    else:
        places, rule = [], ""
    owners = {file: frozenset([place]) for file, place in zip(files, places, strict=False)}
    doubts = [] if places else [miscount(len(files), prompts, per_prompt)]
    return Evidence(f"in the order of their names, {rule}", "", owners, doubts)
