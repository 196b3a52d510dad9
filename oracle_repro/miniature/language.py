"""What can be asked for in the shapes world, in words and as GenEval's metadata."""

import random
import re
from dataclasses import dataclass
from itertools import product, starmap
from typing import Any

SHAPES = ("circle", "square", "triangle", "cross", "ring")
COLORS = ("red", "green", "blue", "yellow", "purple", "white")
RELATIONS = ("left of", "right of", "above", "below")
OPPOSITE = {"left of": "right of", "right of": "left of", "above": "below", "below": "above"}
NUMBERS = {1: "a", 2: "two", 3: "three", 4: "four"}
OPENINGS = ("a photo of ", "a picture of ", "an image of ", "a drawing of ", "")


def plural(shape: str) -> str:
    return shape + ("es" if shape.endswith("s") else "s")


_PHRASES = [*OPENINGS, *NUMBERS.values(), *COLORS, *SHAPES, *map(plural, SHAPES), *RELATIONS, "and"]
WORDS = tuple(dict.fromkeys(" ".join(_PHRASES).split()))


@dataclass(frozen=True)
class Subject:
    """One noun phrase, such as "two red circles"."""

    shape: str
    color: str | None = None
    count: int = 1

    def __str__(self) -> str:
        noun = self.shape if self.count == 1 else plural(self.shape)
        return " ".join(word for word in (NUMBERS[self.count], self.color, noun) if word)


_SUBJECTS = {str(s): s for s in starmap(Subject, product(SHAPES, (None, *COLORS), NUMBERS))}


@dataclass(frozen=True)
class Request:
    """The meaning of a prompt. `relation` places the first subject relative to the second."""

    category: str
    subjects: tuple[Subject, ...]
    relation: str | None = None

    def text(self, opening: str = OPENINGS[0]) -> str:
        return opening + f" {self.relation or 'and'} ".join(map(str, self.subjects))

    def spec(self) -> dict[str, Any]:
        """The record that GenEval's rules read."""
        include: list[dict[str, Any]] = [
            {"class": s.shape, "count": s.count} | ({"color": s.color} if s.color else {})
            for s in self.subjects
        ]
        if self.relation:
            include = [include[1], include[0] | {"position": [self.relation, 0]}]
        spec = {"tag": self.category, "include": include}
        if self.category == "counting":
            spec["exclude"] = [{"class": s.shape, "count": s.count + 1} for s in self.subjects]
        return spec


def random_request(rng: random.Random) -> Request:
    """A training request. Unlike GenEval's, half the counts and positions name colours too."""
    # One object is learned early, so most of the training goes to the harder categories.
    shares = {"single_object": 1, "two_object": 3, "counting": 5, "colors": 1}
    shares |= {"position": 5, "color_attr": 5}
    category = rng.choices(list(shares), weights=list(shares.values()))[0]
    colored = category in ("colors", "color_attr") or (
        category in ("counting", "position") and rng.random() < 0.5
    )
    shapes = rng.sample(SHAPES, 2 if category in ("two_object", "position", "color_attr") else 1)
    count = rng.randint(2, 4) if category == "counting" else 1
    subjects = tuple(Subject(s, rng.choice(COLORS) if colored else None, count) for s in shapes)
    return Request(category, subjects, rng.choice(RELATIONS) if category == "position" else None)


def parse(text: str) -> Request | None:
    """The request that a text makes, or None if the world's language has no such sentence."""
    words = " ".join(text.lower().removesuffix(".").split())
    opening = next(opening for opening in OPENINGS if words.startswith(opening))
    first, *rest = re.split(f" (and|{'|'.join(RELATIONS)}) ", words.removeprefix(opening))
    subjects = tuple(_SUBJECTS[phrase] for phrase in (first, *rest[1:]) if phrase in _SUBJECTS)
    colored = any(subject.color for subject in subjects)
    if not rest and subjects:
        lone = "colors" if colored else "single_object"
        return Request("counting" if subjects[0].count > 1 else lone, subjects)
    # The rules look at a class's best detections only, so they cannot judge two of one shape.
    if len(rest) != 2 or len({subject.shape for subject in subjects if subject.count == 1}) != 2:
        return None
    if rest[0] == "and":
        return Request("color_attr" if colored else "two_object", subjects)
    return Request("position", subjects, rest[0])
