"""What the package raises. Each message says what to do."""

import inspect
import re
import traceback
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from numbers import Integral
from typing import Any, TypeVar

T = TypeVar("T")

MEMORY_ADVICE = (
    "lower the number of prompts or the height and width, use a half-precision dtype, "
    "or turn on model offloading (--offload) or gradient checkpointing"
)


class OracleError(Exception):
    """The base of every error that a user can act on."""


class InputError(OracleError, ValueError):
    """An argument is out of range, or does not fit the pipeline."""


class PluginError(InputError):
    """A user's own method, metric or model failed. `traceback` starts in the user's code."""

    def __init__(self, message: str, traceback: str | None = None) -> None:
        super().__init__(message)
        self.traceback = traceback


class UnsupportedPipelineError(OracleError, TypeError):
    """The method cannot run on this pipeline."""


class ModelUnavailableError(OracleError, OSError):
    """A model is gated, unreachable, missing or damaged."""


class FileUnavailableError(ModelUnavailableError):
    """A scorer's checkpoint or a data file is unreachable, damaged or not the published one."""


class StoreError(OracleError, OSError):
    """The store of results cannot be written, or is from a newer version."""


class ReadOnlyStoreError(StoreError):
    """The store can be read, but this user or this mount may not write in it."""


class ClusterError(OracleError, OSError):
    """A Dask cluster cannot be reached, or has no worker that can do the work."""


class WorkerDiedError(OracleError, RuntimeError):
    """A batch ended every worker that tried it."""


class MissingExtraError(OracleError, ImportError):
    """A package of the `metrics` or the `cluster` extra is not installed."""


class NonFiniteGradientError(OracleError, FloatingPointError):
    """The objective or its gradient is infinite or not a number."""


class BlankedError(InputError):
    """The pipeline's safety checker made an image black, so there is nothing to score."""


class OutOfMemoryError(OracleError, MemoryError):
    """The device has too little memory."""


class DeviceError(OracleError, RuntimeError):
    """The GPU has met an error after which it does no more work for this process."""


class NothingWorkedError(OracleError, RuntimeError):
    """Every sample of a row or a metric failed."""


class CheckFailedError(OracleError):
    """The check before a run found problems. The message names them all."""


class PromptWarning(UserWarning):
    """The model will not read a prompt as it was written."""


class UnseededWarning(UserWarning):
    """The sampler draws noise that no seed of the call can fix."""


class UnmovedWarning(UserWarning):
    """A sample's noise came back as it went in, although its prompt asks for something."""


class FailureWarning(UserWarning):
    """Some samples of a comparison failed, and its result leaves them out."""


class DetectorWarning(UserWarning):
    """A detector found almost nothing, so its score may measure the detector, not the images."""


def warn(message: str, category: type[Warning]) -> None:
    """At the user's own line, however deep in the package this is called."""
    frames = traceback.walk_stack(inspect.currentframe())
    names = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    # The outermost of our frames, since a progress bar or a decorator may lie between two.
    depth = max(i for i, name in enumerate(names) if name.startswith("oracle_repro."))
    warnings.warn(message, category, stacklevel=depth + 2)


def check_integer(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high}, not {value!r}.")
    return int(value)


def choose(what: str, name: Any, options: Mapping[str, T]) -> T:
    if not isinstance(name, str) or name not in options:
        raise InputError(f"There is no {what} {name!r}; choose from {', '.join(options)}.")
    return options[name]


def require(user: str, packages: Iterable[str]) -> None:
    if missing := [package for package in packages if not find_spec(package)]:
        raise MissingExtraError(
            f'{user} needs {missing[0]}; run `pip install ".[metrics]"` in the clone.'
        )


# PyTorch has a class only for its own CUDA allocator. The others say it in words, as do cuBLAS
# and cuDNN when they find no room for a workspace.
NO_MEMORY = re.compile(
    r"out of memory|can't allocate memory|not enough memory|_ALLOC(ATION)?_FAILED|"
    r"CUBLAS_STATUS_NOT_INITIALIZED|CUDNN_STATUS_NOT_INITIALIZED",
    re.IGNORECASE,
)
# After one of these, CUDA fails every later call of the process.
STICKY = re.compile(
    r"CUDA error: .*(illegal|device-side assert|launch fail|timed out|misaligned address|"
    r"uncorrectable|hardware stack|invalid program counter|unknown error)"
)


@contextmanager
def explain_out_of_memory(task: str, advice: str) -> Iterator[None]:
    """It also tells a device that has failed for good from a fault of the one task."""
    try:
        yield
    except OracleError:
        raise
    except (RuntimeError, MemoryError) as error:
        if STICKY.search(str(error)):
            raise DeviceError(
                f"The GPU failed while {task} ({str(error).strip().splitlines()[0]}), and this "
                "process cannot use it again. Start the command again, and any cluster's worker; a "
                "store keeps what was finished. CUDA_LAUNCH_BLOCKING=1 helps to find the cause."
            ) from error
        if isinstance(error, MemoryError) or NO_MEMORY.search(str(error)):
            raise OutOfMemoryError(f"Out of memory while {task}: {advice}.") from error
        raise
