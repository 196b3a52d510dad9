"""A store's folder: what is damaged in it, what can be written there, and its small notes."""

import errno
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from oracle_repro.errors import ReadOnlyStoreError, StoreError
from oracle_repro.writing import replacing

FORMAT = 2
DAMAGE = (OSError, ValueError, LookupError, TypeError, SyntaxError, SafetensorError)

Record = dict[str, Any]


def key_of(fields: Any) -> str:
    # A setting typed as 1 is the same as one typed as 1.0.
    plain = json.loads(json.dumps(fields), parse_int=float)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()


def nearest_folder(path: Path) -> Path:
    """The path itself, or the folder that it would be made in."""
    return next(each for each in (path.absolute(), *path.absolute().parents) if each.exists())


@contextmanager
def tolerating_stale() -> Iterator[None]:
    """On NFS, a file that another machine has just replaced is out of reach for a moment. It then
    counts as not yet written, which at worst repeats a little work."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.ESTALE:
            raise


class Files:
    def __init__(self, root: Path) -> None:
        """Nothing is written until an entry is."""
        self.root = root.expanduser()
        self.damaged: set[Path] = set()  # the files that could not be trusted, and count as absent
        if self.root.exists() and not self.root.is_dir():
            raise StoreError(f"The store {root} is a file; give a folder.")

    def parse(self, text: str | bytes) -> Record:
        record: Record = json.loads(text)
        if record["format"] > FORMAT:
            raise StoreError(
                f"The store {self.root} has format {record['format']}, and this version reads "
                f"{FORMAT}; upgrade oracle-repro."
            )
        return record

    @contextmanager
    def checking(self, path: Path) -> Iterator[None]:
        try:
            with tolerating_stale():
                yield
        except FileNotFoundError:
            pass
        except StoreError:
            raise
        except DAMAGE:
            # Redoing days of work is no answer to a wrong permission or a lost mount: such a file
            # cannot be read at all, and that error is raised from here.
            path.read_bytes()
            self.damaged.add(path)

    @property
    def is_read_only(self) -> bool:
        return not os.access(nearest_folder(self.root), os.W_OK)

    @contextmanager
    def writable(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            advice = "free some space" if full else "choose another --store"
            kind = ReadOnlyStoreError if self.is_read_only else StoreError
            raise kind(
                f"Cannot write in the store {self.root} ({error.strerror}); {advice} and run "
                "again. What was finished is kept."
            ) from error

    def note_path(self, kind: str, fields: Record) -> Path:
        key = key_of(fields)
        return self.root / kind / key[:2] / f"{key}.json"

    def note_at(self, kind: str, path: Path) -> Record | None:
        with self.checking(path):
            saved = json.loads(path.read_bytes())
            text = json.dumps(saved["record"])
            if hashlib.sha256(text.encode()).hexdigest() != saved["sha256"]:
                raise ValueError("changed since it was written")
            if self.note_path(kind, (record := self.parse(text))["key"]) != path:
                raise ValueError("another note's file")
            return record
        return None

    def note(self, kind: str, fields: Record) -> Record | None:
        return self.note_at(kind, self.note_path(kind, fields))

    def notes(self, kind: str) -> list[Record]:
        paths = sorted((self.root / kind).glob("*/[!.]*.json"))
        return [note for path in paths if (note := self.note_at(kind, path))]

    def write_note(self, kind: str, fields: Record, about: Record) -> Record:
        """Returns the record as it will be read back."""
        text = json.dumps(about | {"format": FORMAT, "key": fields})
        digest = hashlib.sha256(text.encode()).hexdigest()
        with self.writable(), replacing(self.note_path(kind, fields)) as file:
            file.write(f'{{"sha256": "{digest}", "record": {text}}}'.encode())
        return dict(json.loads(text))
