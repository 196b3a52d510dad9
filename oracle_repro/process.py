"""What a process may use, and how we set up our own. A user's script is left as it is."""

import atexit
import ctypes
import gc
import math
import os
import platform
from contextlib import suppress
from pathlib import Path

# glibc's names for two of its settings, as `mallopt` and the environment know them.
MALLOC = {"MALLOC_TRIM_THRESHOLD_": (-1, 2**29), "MALLOC_MMAP_THRESHOLD_": (-3, 2**25)}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def container_bytes(limit: Path = Path("/sys/fs/cgroup/memory.max")) -> float:
    """A container's limit, which the machine's free memory does not show."""
    with suppress(OSError, ValueError):  # without one, the file is absent or says "max"
        return int(limit.read_bytes())
    return math.inf


def keep_freed_memory() -> None:
    """glibc would give activations back after each pass, and then fault them in anew."""
    if platform.libc_ver()[0] == "glibc" and not MALLOC.keys() & os.environ.keys():
        for name, (number, size) in MALLOC.items():
            ctypes.CDLL(None).mallopt(number, size)
            os.environ[name] = str(size)  # for the workers that it starts


def tune() -> None:
    # Importing torch makes a million objects that all stay. By default, Python searches them for
    # garbage hundreds of times on the way, and several times more at the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    keep_freed_memory()
