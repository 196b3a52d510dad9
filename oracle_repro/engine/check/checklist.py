"""What was checked, and how each part went."""

from collections.abc import Callable
from dataclasses import dataclass

from oracle_repro.engine.reasons import reason_for
from oracle_repro.errors import CheckFailedError
from oracle_repro.progress import Say

OK, FAILED, SKIPPED = "ok", "FAILED", "skipped"


@dataclass(frozen=True)
class Part:
    name: str
    status: str
    detail: str

    def __str__(self) -> str:
        return f"{self.status:<8}{self.name}: {self.detail}"


class Checklist:
    """Each part is said as soon as it is known, and a failure stops none of the others."""

    def __init__(self, say: Say, passable: tuple[type[Exception], ...] = ()) -> None:
        """A part that fails with a `passable` error is no problem, as the run can do without it."""
        self.say, self.passable = say, passable
        self.parts: list[Part] = []

    def add(self, name: str, status: str, detail: str) -> None:
        self.parts.append(part := Part(name, status, detail))
        self.say(str(part))

    def attempt(self, name: str, work: Callable[[], str | None]) -> bool:
        """`work` returns what it found, or None if that is not worth a line."""
        try:
            detail = work()
        except Exception as error:
            self.add(
                name, SKIPPED if isinstance(error, self.passable) else FAILED, reason_for(error)
            )
            for line in (getattr(error, "traceback", None) or "").splitlines():
                self.say(line)
            return False
        if detail is not None:
            self.add(name, OK, detail)
        return True

    @property
    def problems(self) -> list[Part]:
        return [part for part in self.parts if part.status == FAILED]

    def raise_problems(self, advice: str = "") -> None:
        if self.problems:
            names: dict[str, list[str]] = {}  # one cause can stop several parts
            for part in self.problems:
                names.setdefault(part.detail, []).append(part.name)
            lines = [f"- {', '.join(parts)}: {detail}" for detail, parts in names.items()]
            count = "1 problem" if len(lines) == 1 else f"{len(lines)} problems"
            raise CheckFailedError("\n".join([f"Found {count}:", *lines, advice]).strip())
