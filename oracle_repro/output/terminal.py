"""What a run shows on standard error while it works."""

import logging
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")


def quiet_libraries() -> Callable[[], None]:
    """Returns a function that undoes it."""
    logging.getLogger("torch.utils._pytree").setLevel("ERROR")  # torchao's import sets it off

    import diffusers
    import transformers
    from huggingface_hub import constants, utils

    libraries: list[Any] = [diffusers.utils.logging, transformers.logging]
    before = [(each.get_verbosity(), each.is_progress_bar_enabled()) for each in libraries]
    for library in libraries:
        library.set_verbosity_error()
        library.disable_progress_bar()
    # transformers turns the hub's bars off with its own, and a download would look like a hang.
    if not constants.HF_HUB_DISABLE_PROGRESS_BARS:
        utils.enable_progress_bars()  # type: ignore[attr-defined]

    def undo() -> None:
        for library, (verbosity, has_bars) in zip(libraries, before, strict=True):
            library.set_verbosity(verbosity)
            if has_bars:
                library.enable_progress_bar()

    return undo


def say(line: str, err: bool = True) -> None:
    """One line, at once, in which a prompt cannot steer the terminal."""
    from oracle_repro.output.formats import visible

    print(visible(line), file=sys.stderr if err else sys.stdout, flush=True)


def progress_bar(items: Iterable[T], total: int, task: str) -> Iterable[T]:
    from rich.markup import escape

    return track(items, escape(task), total=total, console=Console(stderr=True))
