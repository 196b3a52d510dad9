"""A page is plain text and grids of it. `formats` and `latex` give it a form."""

from collections.abc import Iterator
from dataclasses import dataclass

from oracle_repro.engine.statistics import FEWEST_PROMPTS

FEW = "*"
FEW_NOTE = f"{FEW} Too few prompts: with under {FEWEST_PROMPTS}, an interval can be too narrow."


@dataclass(frozen=True)
class Grid:
    title: str
    header: list[str]
    rows: list[list[str]]  # a row of one text is the heading of those below it
    labels: int = 1  # the columns at the left that name a row
    folds: bool = False  # in a terminal, names are folded at their spaces before a row is cut

    def column(self, index: int) -> list[str]:
        return [row[index] for row in self.rows if len(row) > 1]

    def in_parts(self, width: int, widest: int = 30, folding: bool = False) -> Iterator["Grid"]:
        """Of so many characters, each with the names of the rows, so that no number is cut. A text
        that is longer than `widest` can be folded."""

        def needs(index: int) -> int:
            texts = [*self.header[index].split(), *self.column(index)]
            if folding and index < self.labels:
                texts = " ".join(texts).split()
            return min(max(map(len, texts), default=0), widest) + 2

        names, parts = list(range(self.labels)), [[self.labels]]
        for index in range(self.labels + 1, len(self.header)):
            if sum(map(needs, [*names, *parts[-1], index])) > width + 2:
                parts.append([])
            parts[-1].append(index)
        for part in parts:
            kept = [index for index in names + part if index < len(self.header)]
            rows = [[row[i] for i in kept] if row[1:] else row for row in [self.header, *self.rows]]
            yield Grid(self.title, rows[0], rows[1:], self.labels)


Page = list[str | Grid]  # the first text is its heading, or its answer


def figure(value: float, form: str) -> str:
    """With a true minus sign, and none on a zero. `form` is as in "+.2f"."""
    sign, _, digits = form.partition(".")
    return f"{value:{sign}z.{digits}}".replace("-", "−")


def span(ends: tuple[float, float] | list[float] | None, form: str) -> str:
    return " to ".join(figure(end, form) for end in ends) if ends else "none"
