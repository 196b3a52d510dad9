"""How long work shows itself. By default it does not."""

from collections.abc import Callable, Iterable
from typing import Any

Progress = Callable[[Iterable[Any], int, str], Iterable[Any]]  # items, their number and a name
Say = Callable[[str], object]  # takes one line of text


def silently(items: Iterable[Any], total: int, task: str) -> Iterable[Any]:
    return items
