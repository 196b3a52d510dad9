"""Endless training examples from the shapes world."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from oracle_repro.miniature.language import OPENINGS, Request, random_request
from oracle_repro.miniature.scenes import Figure, random_scene, render


@dataclass(frozen=True)
class Example:
    request: Request
    text: str
    figures: list[Figure]


EMPTY = Example(Request("empty", ()), "", [])


Reading = Callable[[Request, random.Random], Request]  # from a caption to what its scene shows


def faithful(request: Request, rng: random.Random) -> Request:
    return request


def draw_examples(count: int, rng: random.Random, read: Reading = faithful) -> list[Example]:
    requests = [random_request(rng) for _ in range(count)]
    return [
        Example(r, r.text(rng.choice(OPENINGS)), random_scene(read(r, rng), rng)) for r in requests
    ]


def pixels(examples: Sequence[Example]) -> Tensor:
    """The examples' images as (batch, 3, 64, 64), from −1 to 1."""
    images = torch.from_numpy(np.stack([render(example.figures) for example in examples]))
    return images.permute(0, 3, 1, 2) / 127.5 - 1
