"""A request's models, prompts and metrics."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from oracle_repro.comparing.request import SAMPLING, Request, as_list
from oracle_repro.devices import check_dtype, dtype_name
from oracle_repro.engine.experiment import Setup
from oracle_repro.engine.names import ANGLE, NORM, SECONDS
from oracle_repro.errors import InputError
from oracle_repro.metrics.base import Metric
from oracle_repro.metrics.diversity import DIVERSITY
from oracle_repro.metrics.miniature import Judge
from oracle_repro.metrics.registry import metric_class
from oracle_repro.models.catalogue import Listing
from oracle_repro.models.describing import describe
from oracle_repro.models.families import model_for
from oracle_repro.models.inputs import as_texts
from oracle_repro.models.loading import default_dtype
from oracle_repro.plugins.naming import write_value
from oracle_repro.plugins.ownership import name_of
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.registry import PROMPT_SETS

PROMPT_FILES = (".txt", ".csv", ".tsv", ".json", ".jsonl")
# The other columns of a sample's record.
TAKEN = {NORM, ANGLE, SECONDS, DIVERSITY, *SAMPLING} | set(
    """model prompts method label budget sweep control prompt seed image moved runs id group
    total_seconds recomputed peak_bytes dtype batch_size settings category""".split()
)


def named(things: list[Any] | dict[str, Any], name_for: Callable[[Any], str]) -> dict[str, Any]:
    """A thing that is given twice counts once. Two things of one name are numbered."""
    if isinstance(things, dict):
        return things
    found: dict[str, Any] = {}
    for thing in things:
        name = first = str(thing).strip() if isinstance(thing, str | Path) else name_for(thing)
        number = 1
        while name in found and not (found[name] is thing or isinstance(thing, str | Path)):
            name = f"{first} #{(number := number + 1)}"
        found.setdefault(name, thing)
    return found


@dataclass(frozen=True)
class Variant:
    """A model, with one value of a sampling option that is swept."""

    name: str
    listing: Listing
    options: dict[str, Any]
    sweep: Any = None

    def setup(self, dtype: Any, device: torch.device) -> Setup:
        listing, asked = self.listing, check_dtype(dtype)
        assert listing.family
        if not listing.lent:
            own = asked or default_dtype(listing, listing.family, device.type == "cpu")
        elif (own := model_for(listing.lent.pipe).dtype) != (asked or own):
            raise InputError(f"Your pipeline is in {own}; cast it yourself, and leave out dtype.")
        return Setup(**self.options, dtype=dtype_name(own))


def variants_of(request: Request) -> dict[str, Variant]:
    options, swept, found = {x: getattr(request, x) for x in SAMPLING}, request.swept, {}
    for name, given in named(request.models, name_of).items():
        listing = describe(given)
        if swept not in SAMPLING:
            found[name] = Variant(name, listing, options)
        for value in request.sweep[swept] if swept in SAMPLING else ():
            label = f"{name} with {swept}={write_value(value)}"
            found[label] = Variant(name, listing, options | {swept: value}, value)
    return found


def seeds_of(request: Request, variants: dict[str, Variant]) -> dict[str, int]:
    if isinstance(seeds := request.seeds, int):
        return dict.fromkeys(variants, seeds)
    if seeds.keys() != (names := dict.fromkeys(x.name for x in variants.values())).keys():
        raise InputError(f"Give seeds as one number, or as one for each of {', '.join(names)}.")
    return {label: seeds[variant.name] for label, variant in variants.items()}


def names_a_set(given: Any) -> bool:
    if not isinstance(given, str):
        return isinstance(given, os.PathLike)
    return given.lower() in PROMPT_SETS or given.lower().endswith(PROMPT_FILES)


def sources_of(prompts: Any) -> dict[str, Any]:
    """By name: a set's name, a path, or a list of texts."""
    if isinstance(prompts, Mapping):
        return {str(name): source for name, source in prompts.items()}
    given = as_list(prompts)
    if isinstance(prompts, str) or (given and all(map(names_a_set, given))):
        return {str(source): source for source in given}
    if source := next(filter(names_a_set, given), None):
        raise InputError(
            f"The prompts mix {str(source)!r}, which names a set, with others that do not; give "
            "either sets or texts, or a dictionary from a name to each."
        )
    return {"your prompts": given}


def prompt_sets(
    request: Request, is_miniature: bool, load: Callable[[Any, str | None], list[Prompt]]
) -> dict[str, list[Prompt]]:
    if request.prompts is None and not is_miniature:
        raise InputError(f"Name the prompts: a file of your own, or {', '.join(PROMPT_SETS)}.")
    sets, columns = {}, []
    for name, source in sources_of(
        "shapes" if request.prompts is None else request.prompts
    ).items():
        if isinstance(source, str | os.PathLike):
            columns.append(None if str(source).lower() in PROMPT_SETS else request.column)
            sets[name] = load(source, columns[-1])
        else:
            given = as_list(source)
            as_texts("prompts", [x.text if isinstance(x, Prompt) else x for x in given])
            sets[name] = [x if isinstance(x, Prompt) else Prompt(x) for x in given]
    if not sets:
        raise InputError("Name one set of prompts or more.")
    if request.column is not None and not any(columns):
        raise InputError("column is for a file of your own; name one as the prompts.")
    return {name: prompts[: request.limit] for name, prompts in sets.items()}


def usual_metrics(request: Request, is_miniature: bool, prompts: Iterable[Prompt]) -> list[str]:
    """An accuracy comes first, where it can read the prompts."""
    if not is_miniature:
        can_judge = any(prompt.spec for prompt in prompts)
        return ["geneval"] * can_judge + ["imagereward", "pickscore", "hpsv2"]
    judge = Judge(torch.device("cpu"), torch.float32)
    is_resized = {"height", "width"} & {request.swept, *request.model_fields_set}
    can_judge = not (is_resized or all(map(judge.fault, prompts)))
    return ["judge"] * can_judge + ["mini-clip"]


def metrics_of(given: list[Any]) -> list[type[Metric]]:
    kinds = [metric_class(each) for each in named(given, name_of).values()]
    for name in (kind.name for kind in kinds if kind.name in TAKEN):
        raise InputError(
            f"The results have a column {name} already; give your metric another name."
        )
    return kinds
