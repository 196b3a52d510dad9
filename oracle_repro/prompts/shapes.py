"""GenEval's six categories in the shapes world, in a split for tuning and one for reporting."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations, product, zip_longest
from typing import Literal

from oracle_repro.miniature.language import (
    COLORS,
    OPENINGS,
    OPPOSITE,
    RELATIONS,
    SHAPES,
    Request,
    Subject,
)
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.spec import CATEGORIES

PER_CATEGORY = 20


def all_requests() -> Iterator[Request]:
    for shape in SHAPES:
        yield Request("single_object", (Subject(shape),))
        yield from (Request("counting", (Subject(shape, count=n),)) for n in (2, 3, 4))
        yield from (Request("colors", (Subject(shape, color),)) for color in COLORS)
    for a, b in permutations(SHAPES, 2):
        yield Request("two_object", (Subject(a), Subject(b)))
        yield from (Request("position", (Subject(a), Subject(b)), side) for side in RELATIONS)
        for first, second in permutations(COLORS, 2):
            yield Request("color_attr", (Subject(a, first), Subject(b, second)))


def meaning(request: Request) -> str:
    """One text for all the ways to ask for a scene: "A above B" is "B below A"."""
    relation = request.relation and OPPOSITE[request.relation]
    mirrored = Request(request.category, request.subjects[::-1], relation)
    return min(request.text(""), mirrored.text(""))


def shuffle_key(text: str) -> bytes:
    """An arbitrary order that no version of Python changes."""
    return hashlib.sha256(text.encode()).digest()


def category_prompts(category: str, split: Literal["report", "tuning"]) -> list[Prompt]:
    """Every second meaning, so that no rewording of a tuning prompt is reported on."""
    wordings = defaultdict(list)
    requests = (request for request in all_requests() if request.category == category)
    for request, opening in product(requests, OPENINGS):
        wordings[meaning(request)].append(Prompt(request.text(opening), request.spec()))
    meanings = sorted(wordings, key=shuffle_key)[0 if split == "report" else 1 :: 2]
    rows = [sorted(wordings[m], key=lambda prompt: shuffle_key(prompt.text)) for m in meanings]
    return interleave(rows)[:PER_CATEGORY]


def interleave(rows: list[list[Prompt]]) -> list[Prompt]:
    return [prompt for column in zip_longest(*rows) for prompt in column if prompt]


def shapes_prompts(split: Literal["report", "tuning"]) -> list[Prompt]:
    """The categories take turns, so that the first few prompts already cover all six."""
    return interleave([category_prompts(category, split) for category in CATEGORIES])
