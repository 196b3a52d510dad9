"""Writes a file so that it is whole or absent, whatever stops the process."""

import os
import platform
import re
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import psutil

PARTIAL = f".*{'[0-9a-f]' * 32}.partial"  # a pattern for the files that are being written
MACHINE = f"{zlib.crc32(platform.node().encode()):08x}"
LONGEST_WRITE = 3600  # seconds, with room for another machine's clock


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Other processes may be writing the same file, so the name says whose this is.
    partial = path.with_name(f".{MACHINE}-{os.getpid()}-{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def is_abandoned(partial: Path) -> bool:
    """Its writer is known to be gone, or else the file is older than any write could be."""
    writer = re.match(rf"\.{MACHINE}-(\d{{1,9}})-", partial.name)
    if writer and not psutil.pid_exists(int(writer[1])):
        return True
    return time.time() - partial.stat().st_mtime > LONGEST_WRITE


def clear_partial_files(folders: Iterable[Path]) -> None:
    """Removes those that killed processes have left in these folders."""
    for partial in (path for folder in folders for path in folder.glob(PARTIAL)):
        with suppress(OSError):  # it has just been finished, or the folder can only be read
            if is_abandoned(partial):
                partial.unlink()
