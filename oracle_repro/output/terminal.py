"""What a run shows on standard error while it works."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")


def say(line: str, err: bool = True) -> None:
    """One line, at once, in which a prompt cannot steer the terminal."""
    from oracle_repro.output.formats import visible

    print(visible(line), file=sys.stderr if err else sys.stdout, flush=True)


def progress_bar(items: Iterable[T], total: int, task: str) -> Iterable[T]:
    from rich.markup import escape

    return track(items, escape(task), total=total, console=Console(stderr=True))
