"""The command as a process of its own, which it may tune as a library must not."""

import atexit
import ctypes
import gc
import os
import platform

# glibc's names for two of its settings, as `mallopt` and the environment know them.
MALLOC = {"MALLOC_TRIM_THRESHOLD_": (-1, 2**29), "MALLOC_MMAP_THRESHOLD_": (-3, 2**25)}


def keep_freed_memory() -> None:
    """glibc would give activations back after each pass, and then fault them in anew."""
    if platform.libc_ver()[0] == "glibc" and not MALLOC.keys() & os.environ.keys():
        for name, (number, size) in MALLOC.items():
            ctypes.CDLL(None).mallopt(number, size)
            os.environ[name] = str(size)  # for the workers that it starts


def main() -> None:
    # Importing torch makes a million objects that all stay. By default, Python searches them for
    # garbage hundreds of times on the way, and several times more at the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    keep_freed_memory()

    from oracle_repro.cli import app

    app(prog_name="oracle-repro")


if __name__ == "__main__":
    main()
