"""Keeps every sample and score, and serves only what today's code would compute.

docs/store.md describes the format.
"""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from oracle_repro.engine.store.files import Files, Record, key_of
from oracle_repro.engine.store.format1 import Format1
from oracle_repro.engine.store.samples import Stored, read_record
from oracle_repro.engine.store.shelf import Shelf
from oracle_repro.fingerprint import once
from oracle_repro.writing import clear_partial_files

DEFAULT_STORE = Path("outputs/store")


class Store(Files):
    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.former = Format1(self)
        self.shelves: dict[tuple[str, str], Shelf] = {}

    @cached_property
    def once(self) -> str:
        """The fingerprint of a user's own code, for as long as this store is open."""
        return once()

    def shelf(self, fields: Record, settings: Record, code: str) -> Shelf:
        """`fields` are all that a row's samples depend on, but for their prompts and seeds."""
        if (key := (key_of(fields), code)) not in self.shelves:
            self.shelves[key] = Shelf(self, self.former, fields, settings, code)
        return self.shelves[key]

    def tidy(self) -> None:
        """Clears away the half-written files of killed runs, among the notes and the open rows."""
        rows = (folder for shelf in self.shelves.values() for folder in shelf.folder.glob("*/"))
        clear_partial_files([*rows, *self.root.glob("*/??/")])

    def everything(self) -> Iterator[Stored]:
        """Every sample, whichever code made it. Only the records are read and checked."""
        yield from self.former.samples
        for path in sorted(self.root.glob("rows/*/*/[!.]*.png")):
            with self.checking(path):
                yield Stored(path, read_record(self, path, whole=False))

    def is_whole(self, sample: Stored) -> bool:
        with self.checking(sample.path):
            return bool(read_record(self, sample.path))
        return False
