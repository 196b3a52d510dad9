"""How long work shows itself. By default it does not."""

import logging
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

Progress = Callable[[Iterable[Any], int, str], Iterable[Any]]  # items, their number and a name
Say = Callable[[str], object]  # takes one line of text


def silently(items: Iterable[Any], total: int, task: str) -> Iterable[Any]:
    return items


def quiet_libraries(names: tuple[str, ...] = ("diffusers", "transformers")) -> Callable[[], None]:
    """Returns a function that undoes it."""
    logging.getLogger("torch.utils._pytree").setLevel("ERROR")  # torchao's import sets it off

    from huggingface_hub import constants, utils

    libraries: list[Any] = [import_module(f"{name}.utils.logging") for name in names]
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
