"""A row's scores, in logs that only grow. Each process has its own, so none waits for another."""

import json
import os
import uuid
import zlib
from base64 import b64decode, b64encode
from collections import defaultdict
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from oracle_repro.engine.store.files import FORMAT, Files, Record, key_of, tolerating_stale

if TYPE_CHECKING:
    from oracle_repro.metrics.base import Rows


class Scored(NamedTuple):
    values: "Rows"  # the raw score first, or else features
    scale: float


def subject_of(fields: Record) -> str:
    return key_of(fields)[:16]


class Logs:
    def __init__(self, files: Files, folder: Path) -> None:
        self.files, self.folder = files, folder
        self.own = folder / f"{uuid.uuid4().hex}.log"
        self.lock = RLock()  # several tasks may be under way
        self.read_to: dict[Path, int] = {}
        self.damaged: set[Path] = set()
        # By the metric, then the code that scored, then the sample's id.
        self.held: dict[str, dict[str, dict[str, Any]]] = defaultdict(dict)

    def take(self, line: bytes) -> None:
        checksum, _, text = line.removesuffix(b"\n").partition(b" ")
        if int(checksum, 16) != zlib.crc32(text):
            raise ValueError("changed since it was written")
        batch = self.files.parse(text)
        rows = np.frombuffer(b64decode(batch["values"]), batch["type"])
        held = self.held[batch["subject"]].setdefault(batch["code"], {})
        for name, row in zip(batch["ids"], rows.reshape(len(batch["ids"]), -1), strict=True):
            held[name] = Scored(row, batch["scale"])

    def catch_up(self) -> None:
        """Read what has been added since the last time."""
        for path in sorted(self.folder.glob("[!.]*.log")):
            with self.lock, tolerating_stale(), path.open("rb") as file:
                file.seek(self.read_to.setdefault(path, 0))
                # A line without its end is still being written, or its writer was stopped.
                for line in (line for line in file if line.endswith(b"\n")):
                    self.read_to[path] += len(line)
                    try:
                        self.take(line)
                    except ValueError:
                        self.damaged.add(path)

    def add(self, fields: Record, code: str, scores: dict[str, "Rows"], about: Record) -> None:
        rows = np.stack(list(scores.values()))
        fits = np.array_equal(narrow := rows.astype("<f4"), rows)  # most are float32, and no more
        values = narrow if fits else rows.astype("<f8")
        batch = {"format": FORMAT, "subject": subject_of(fields), "key": fields, "code": code}
        batch |= {"ids": list(scores), "type": values.dtype.str}
        batch["values"] = b64encode(values.tobytes()).decode()
        text = json.dumps(batch | about).encode()
        with self.lock, self.files.writable():
            self.folder.mkdir(parents=True, exist_ok=True)
            with self.own.open("ab") as file:
                file.write(b"%08x %b\n" % (zlib.crc32(text), text))
                file.flush()
                os.fsync(file.fileno())
        self.catch_up()
