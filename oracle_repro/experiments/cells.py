"""From the stored scores to the cells of a table."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from oracle_repro.experiments.definitions import (
    GAIN,
    GAUSSIAN,
    NORM,
    ORACLE,
    OVERALL,
    RATIO,
    SECONDS,
    Claim,
    kinds,
)
from oracle_repro.experiments.plan import Line, Plan, seeds_for
from oracle_repro.experiments.readings import Readings, read_line
from oracle_repro.experiments.statistics import (
    Estimate,
    Scores,
    estimate,
    jackknife,
    leave_out,
    time_ratio,
)
from oracle_repro.experiments.store import Store
from oracle_repro.metrics.accuracy import Accuracy
from oracle_repro.metrics.base import Metric


@dataclass(frozen=True)
class Cell:
    kind: str
    model: str
    prompts: str
    method: str
    metric: str
    value: float
    interval: tuple[float, float] | None
    n: int
    finding: str | None = None  # of a gain: what its own interval says, whatever was expected
    optimised: bool = False  # the method saw this metric, or a close relative
    expected: float | None = None
    tolerance: float | None = None
    verdict: str | None = None
    reason: str | None = None
    paper_sign: str | None = None  # of a miniature's gain: "agrees", "differs" or "paper mixed"

    @property
    def claim(self) -> Claim:
        return Claim(self.kind, self.model, self.prompts, self.method, self.metric)


@dataclass(frozen=True)
class Expense:
    """What one row's noise cost, for a sample."""

    model: str
    prompts: str
    method: str
    evaluations: dict[str, float]
    peak_bytes: int  # of a batch
    provenance: list[dict[str, str]]


def finding(gain: Estimate, higher_is_better: bool | None) -> str:
    if gain.interval == (0, 0):
        return "no change"
    low, high = gain.interval or (0, 0)
    if low <= 0 <= high:
        return "unclear"
    if higher_is_better is None:
        return "higher" if low > 0 else "lower"
    return "gain" if (low > 0) == higher_is_better else "loss"


def column_values(
    plan: Plan, line: Line, readings: Readings, column: str, metric: Metric | None
) -> Scores:
    """(prompts, seeds) scores on the printed scale; for a metric of the set, its jackknife."""
    name = plan.protocol.columns[column]
    rows, scale = readings.rows[name], plan.protocol.scales.get(name, readings.scales.get(name, 1))
    if isinstance(metric, Accuracy) and column in (name, OVERALL):
        metric.warn_if_blind(rows.reshape(line.size, -1))
    if metric and not metric.per_image:
        shuffled = rows[np.argsort(seeds_for(line.prompts, 0))]  # whatever order they came in
        return scale * leave_out(lambda features: metric.summarise(features, ()), shuffled)
    return scale * rows[..., 0]


def summarise(
    line: Line, column: str, metric: Metric | None, values: Scores, kind: str
) -> Estimate | None:
    """None for a category that has no prompts in this run."""
    if metric and not metric.per_image:
        return jackknife(values, len(line.prompts), line.size)
    if not isinstance(metric, Accuracy):
        return estimate([values])
    tags = np.array([metric.spec(prompt)["tag"] for prompt in line.prompts])
    wanted = [tag for tag in dict.fromkeys(tags) if column in (tag, OVERALL, metric.name)]
    bounds = (-metric.scale if kind == GAIN else 0, metric.scale)
    return estimate([values[tags == tag] for tag in wanted], bounds) if wanted else None


def group_cells(
    plan: Plan, lines: list[Line], values: dict[str, dict[str, Scores]], metrics: dict[str, Metric]
) -> Iterator[Cell]:
    for line in lines:
        for column, own in values[line.row].items():
            metric = metrics.get(name := plan.protocol.columns[column])
            for kind in kinds(line.row, column):
                if kind == RATIO:
                    found = time_ratio(own, values[ORACLE][SECONDS]) if ORACLE in values else None
                else:
                    base = values[GAUSSIAN][column] if kind == GAIN else 0
                    # Or float32's rounding would show as a change in the norm.
                    scores = (own - base).round(5) if column == NORM else own - base
                    found = summarise(line, column, metric, scores, kind)
                if found:
                    better = metric.higher_is_better if metric else None
                    yield Cell(
                        *Claim(kind, line.model, line.prompt_set, line.row, column),
                        found.value,
                        found.interval,
                        found.n,
                        finding=finding(found, better) if kind == GAIN else None,
                        optimised=name in line.method.optimised(),
                    )


def make_cells(plan: Plan, store: Store) -> tuple[list[Cell], list[Expense]]:
    """Only one line's features are in memory at a time."""
    metrics = {name: plan.metric(name) for name in plan.metrics}
    cells: list[Cell] = []
    expenses = []
    for _, group in groupby(plan.lines, key=lambda line: (line.model, line.prompt_set)):
        lines, values = list(group), {}
        for line in lines:
            readings = read_line(store, line, [metrics[name] for name in line.metrics])
            values[line.row] = {
                column: column_values(plan, line, readings, column, metrics.get(name))
                for column, name in plan.protocol.columns.items()
                if name in readings.rows
            }
            spent = (readings.evaluations, readings.peak_bytes, readings.origins)
            expenses.append(Expense(line.model, line.prompt_set, line.row, *spent))
        cells += group_cells(plan, lines, values, metrics)
    return cells, expenses
