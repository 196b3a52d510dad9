"""Settings of a whole process. Only one that we start gets them, and never a user's script."""

import atexit
import ctypes
import gc
import os
import platform

# glibc's names for two of its settings, as `mallopt` and the environment know them.
MALLOC = {"MALLOC_TRIM_THRESHOLD_": (-1, 2**29), "MALLOC_MMAP_THRESHOLD_": (-3, 2**25)}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
