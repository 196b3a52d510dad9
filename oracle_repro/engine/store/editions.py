"""What each version of the code has stored of one thing, and which of that may be served."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, Generic, TypeVar

from oracle_repro.engine.store.files import Files, Record
from oracle_repro.errors import ReadOnlyStoreError
from oracle_repro.fingerprint import ONCE

T = TypeVar("T")


class Editions(Generic[T]):
    """An edition is named by the fingerprint of the code that wrote it. Today's is trusted. Any
    other is trusted only once an audit has found that today's code repeats it."""

    def __init__(
        self, files: Files, subject: list[Record], code: str, held: dict[str, dict[str, Any]]
    ) -> None:
        """`held` has each edition's entries by name, or functions that read them, or None."""
        self.files, self.subject, self.code, self.held = files, subject, code, held
        self.verdicts: dict[str, Record | None] = {code: {"agrees": True}}
        self.served: dict[str, T] = {}
        held.setdefault(code, {})

    def fields(self, edition: str) -> Record:
        return {"subject": self.subject, "edition": edition, "code": self.code}

    def verdict(self, edition: str, again: bool = False) -> Record | None:
        """What the audit found, or None if there has been none. `again` asks the disk again."""
        if edition not in self.verdicts or (again and self.verdicts[edition] is None):
            self.verdicts[edition] = self.files.note("audits", self.fields(edition))
        return self.verdicts[edition]

    def decide(self, edition: str, verdict: Record) -> None:
        self.verdicts[edition] = verdict
        if verdict.get("lasting", True) and not self.code.startswith(ONCE):
            with suppress(ReadOnlyStoreError):  # such a store may still hold all that is asked for
                self.files.write_note("audits", self.fields(edition), verdict)

    def read(self, edition: str, name: str) -> T | None:
        if callable(entry := self.held[edition].get(name)):
            entry = self.held[edition][name] = entry()
        found: T | None = entry
        return found

    def get(self, name: str, hopeful: bool = False) -> T | None:
        """From a trusted edition; or if `hopeful`, else from one that awaits its audit."""
        if name in self.served:
            return self.served[name]
        for edition in (self.code, *sorted(self.held)):
            verdict = self.verdict(edition)
            if verdict and verdict["agrees"] and (found := self.read(edition, name)) is not None:
                return self.served.setdefault(name, found)
        waiting = (e for e in sorted(self.held) if hopeful and self.verdict(e) is None)
        return next((x for e in waiting if (x := self.read(e, name)) is not None), None)

    def doubts(self, names: Iterable[str]) -> Iterator[str]:
        """The editions that await an audit, and have one of these entries that is still lacking."""
        waiting = [edition for edition in sorted(self.held) if self.verdict(edition) is None]
        wanted = list(names) if waiting else []
        for edition in waiting:
            if any(self.get(n) is None and self.read(edition, n) is not None for n in wanted):
                yield edition
