"""An error in a user's code names that code, and keeps the traceback from there on."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import TracebackType

from oracle_repro.errors import (
    MEMORY_ADVICE,
    DeviceError,
    NonFiniteGradientError,
    OutOfMemoryError,
    PluginError,
    UnsupportedPipelineError,
    explain_out_of_memory,
)
from oracle_repro.plugins.ownership import is_users

PASSING = (
    PluginError,
    OutOfMemoryError,
    NonFiniteGradientError,
    UnsupportedPipelineError,
    DeviceError,
)


def first_own_frame(error: BaseException) -> TracebackType | None:
    entry = error.__traceback__
    while entry and not is_users(entry.tb_frame.f_globals):
        entry = entry.tb_next
    return entry


def own_traceback(error: BaseException) -> str | None:
    entry = first_own_frame(error)
    return entry and "".join(traceback.format_exception(type(error), error, entry)).rstrip()


def in_brief(error: BaseException) -> str:
    text = " ".join(str(error).split())[:300].rstrip(".")
    return type(error).__name__ + f": {text}" * bool(text)


@contextmanager
def blaming() -> Iterator[None]:
    """Lack of memory and an overflow pass, since another try may get round them. So does a
    refusal of the pipeline, which is no fault of the plug-in, and a GPU that has failed."""
    try:
        with explain_out_of_memory("running a plug-in", MEMORY_ADVICE):
            yield
    except PASSING:
        raise
    except (Exception, SystemExit) as error:
        if (entry := first_own_frame(error)) is None:
            raise
        code = entry.tb_frame.f_code
        name = code.co_qualname.rpartition("<locals>.")[2]
        where = f"{name} ({Path(code.co_filename).name}, line {entry.tb_lineno})"
        raise PluginError(f"{where} raised {in_brief(error)}.", own_traceback(error)) from error
