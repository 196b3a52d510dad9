"""Each folder's levels, and its paired differences from the first folder."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from oracle_repro.engine.cells import finding
from oracle_repro.engine.folders.measuring import Item, Measuring
from oracle_repro.engine.names import GAIN, LEVEL
from oracle_repro.engine.statistics import Estimate, Stratum, estimate, jackknife, within
from oracle_repro.metrics.accuracy import Accuracy

MOST_GROUPS = 50  # a column with more values than this is an id, and no way to sum up


@dataclass(frozen=True)
class FolderCell:
    kind: str
    folder: str
    metric: str
    category: str | None  # of an accuracy, whose own value is the mean of its categories
    group: str | None  # of the prompts; None is all of them
    value: float
    interval: tuple[float, float] | None
    n: int  # images; of a difference, those that have a partner
    prompts: int
    too_few: bool  # of those, for its interval to be trusted
    against: str | None = None
    finding: str | None = None


Part = tuple[str | None, str | None]  # a category, or a group, or neither
ByPrompt = dict[tuple[str, str], list[float]]


def parts_of(measuring: Measuring, items: list[Item]) -> dict[Part, list[Item]]:
    prompts = [item.prompt for item in items]
    categories, groups = measuring.metric.categories(prompts), [p.group for p in prompts]
    parts: dict[Part, list[Item]] = {(None, None): items}
    for name, places in categories.items():
        parts[name, None] = [items[place] for place in places]
    distinct = [group for group in dict.fromkeys(groups) if group and group not in categories]
    for group in distinct if 1 < len(set(groups)) <= MOST_GROUPS else ():
        parts[None, group] = [item for item in items if item.prompt.group == group]
    return parts


def strata_of(measuring: Measuring, items: list[Item]) -> list[ByPrompt]:
    """For each category, each distinct prompt's scores. Copies of a prompt are one prompt."""
    values, strata = measuring.scale * measuring.rows(items)[:, 0], []
    categories = measuring.metric.categories([item.prompt for item in items])
    for places in categories.values() or [list(range(len(items)))]:
        stratum: ByPrompt = {}
        for place in places:
            stratum.setdefault(items[place].prompt.meaning, []).append(values[place])
        strata.append(stratum)
    return strata


def compare(measuring: Measuring, own: list[Item], base: list[Item] | None) -> Estimate:
    """A level, or with `base` a difference."""
    others = {p: x for s in (strata_of(measuring, base) if base else ()) for p, x in s.items()}
    strata = []
    for stratum in strata_of(measuring, own):
        if base is None:
            pairs = [(sum(x) / len(x), len(x)) for x in stratum.values()]
        else:
            both = ((x, others[prompt]) for prompt, x in stratum.items() if prompt in others)
            pairs = [(sum(x) / len(x) - sum(y) / len(y), min(len(x), len(y))) for x, y in both]
        strata.append(Stratum(*np.array(pairs).reshape(-1, 2).T))
    top = measuring.scale
    bounds = (-top if base else 0, top) if isinstance(measuring.metric, Accuracy) else None
    return estimate(strata, bounds)


def sizes_match(measuring: Measuring, own: Path, base: Path) -> bool:
    """A metric of the set moves with the number of images, so only like sets can be compared."""
    return list(map(len, measuring.by_prompt(own))) == list(map(len, measuring.by_prompt(base)))


def estimates(
    measuring: Measuring, folder: Path, base: Path | None
) -> Iterator[tuple[Part, Estimate]]:
    items = measuring.items[folder]
    if measuring.metric.per_image:
        theirs = parts_of(measuring, measuring.items[base]) if base else {}
        known = {part: {item.prompt.meaning for item in own} for part, own in theirs.items()}
        for part, own in parts_of(measuring, items).items():
            if base is None or any(item.prompt.meaning in known.get(part, ()) for item in own):
                yield part, compare(measuring, own, theirs.get(part))
    elif base is None or sizes_match(measuring, folder, base):
        values = measuring.jackknifed(folder) - (measuring.jackknifed(base) if base else 0)
        prompts = len(measuring.by_prompt(folder))
        yield (None, None), jackknife(measuring.scale * values, prompts, len(items))


def make_cells(measuring: Measuring) -> Iterator[FolderCell]:
    metric, (first, *others) = measuring.metric, measuring.items
    for folder, base in [*((f, None) for f in measuring.items), *((f, first) for f in others)]:
        for part, found in estimates(measuring, folder, base):
            found = found if base else within(found, metric.limits, measuring.scale)
            where = (GAIN if base else LEVEL, str(folder), metric.name, *part)
            cell = FolderCell(
                *where, found.value, found.interval, found.n, found.prompts, found.too_few
            )
            said = finding(found, metric.higher_is_better)
            yield replace(cell, against=str(base), finding=said) if base else cell
