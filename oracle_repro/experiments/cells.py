"""From scored pairs to the cells of a table."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from oracle_repro.experiments.definitions import GAUSSIAN, OBJECTIVE_GAIN, OVERALL, Protocol, Table
from oracle_repro.experiments.runner import Pair
from oracle_repro.experiments.statistics import Estimate, Scores, estimate

LEVEL, GAIN = "level", "gain"


@dataclass(frozen=True)
class Cell:
    """One claim: a method's level, or its gain over Gaussian noise."""

    kind: str
    model: str
    prompts: str
    method: str
    metric: str
    value: float
    interval: tuple[float, float] | None
    n: int
    expected: float | None = None
    tolerance: float | None = None
    verdict: str | None = None
    reason: str | None = None

    @property
    def key(self) -> str:
        return f"{self.kind} {self.method} {self.metric}"


def claim_keys(table: Table) -> list[str]:
    """The key of every cell that a whole run of the table has."""
    levels = [(LEVEL, m, metric) for m in (GAUSSIAN, *table.methods) for metric in table.labels]
    gains = [(GAIN, m, metric) for m in table.methods for metric in (*table.labels, OBJECTIVE_GAIN)]
    return [" ".join(claim) for claim in levels + gains]


def by_category(pairs: Sequence[Pair], score: Callable[[Pair], float]) -> dict[str, Scores]:
    groups: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for pair in pairs:
        groups[pair.prompt.category][pair.prompt.text].append(score(pair))
    return {category: np.array(list(rows.values())) for category, rows in groups.items()}


def make_cells(pairs: Sequence[Pair], protocol: Protocol, methods: Sequence[str]) -> list[Cell]:
    def cell(kind: str, method: str, metric: str, e: Estimate) -> Cell:
        return Cell(
            kind, protocol.model, protocol.prompts, method, metric, e.value, e.interval, e.n
        )

    def row(kind: str, method: str) -> list[Cell]:
        if kind == LEVEL:
            strata, bounds = by_category(pairs, lambda p: p.scores[method]), (0, 100)
        else:
            strata = by_category(pairs, lambda p: p.scores[method] - p.scores[GAUSSIAN])
            bounds = (-100, 100)
        columns = {name: [scores] for name, scores in strata.items()}
        columns[OVERALL] = list(strata.values())
        return [cell(kind, method, name, estimate(s, bounds)) for name, s in columns.items()]

    def objective(method: str) -> Cell:
        strata = by_category(pairs, lambda p: p.objective_gains[method])
        return cell(GAIN, method, OBJECTIVE_GAIN, estimate(list(strata.values())))

    cells = row(LEVEL, GAUSSIAN)
    for method in methods:
        cells += [*row(LEVEL, method), *row(GAIN, method), objective(method)]
    return cells
