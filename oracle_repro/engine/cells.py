"""From the stored scores to levels, gains and ratios."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby, product
from typing import Any, NamedTuple

from oracle_repro.engine.columns import Column
from oracle_repro.engine.experiment import Experiment
from oracle_repro.engine.failures import Loss
from oracle_repro.engine.gathering import gather, optimised_by
from oracle_repro.engine.names import GAIN, LEVEL, RATIO, SECONDS
from oracle_repro.engine.plan import Arm
from oracle_repro.engine.statistics import Estimate, Scores, within
from oracle_repro.engine.summaries import Summaries
from oracle_repro.errors import PluginError
from oracle_repro.metrics.base import Metric
from oracle_repro.plugins.blame import blaming
from oracle_repro.plugins.ownership import is_built_in


class Place(NamedTuple):
    """Of a cell: a row's level, its gain over the reference, or its time over the focus's."""

    kind: str
    model: str
    prompts: str
    method: str
    metric: str

    def __str__(self) -> str:
        return " ".join(self)


def kinds(experiment: Experiment, row: str, column: str) -> tuple[str, ...]:
    """Those of the cells that a row has in a column."""
    is_change = any(gauge.name == column and gauge.of_change for gauge in experiment.gauges)
    if row == experiment.reference_of(row):
        return () if column == SECONDS or is_change else (LEVEL,)
    if column == SECONDS:
        return (LEVEL,) if row == experiment.focus else (LEVEL, RATIO)
    return (LEVEL,) if is_change else (LEVEL, GAIN)


def places(experiment: Experiment) -> Iterator[Place]:
    axes = product(experiment.models, experiment.prompts, experiment.rows, experiment.columns)
    for where in axes:
        yield from (Place(kind, *where) for kind in kinds(experiment, *where[2:]))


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
    finding: str | None = None  # of a gain: what its own interval says
    optimised: bool = False  # the method saw this metric, or a close relative
    lost: int = 0  # the samples, or pairs, that are left out because they failed
    extremes: tuple[Estimate, ...] = ()  # corrected, had all of those been at their worst, or best
    corrected: tuple[float, float] | None = (
        None  # the interval that holds for several cells at once
    )
    distinct_prompts: int = 0
    too_few: bool = False  # of those, for its interval to be trusted
    seed_share: float | None = None  # of its variance, which more seeds would take away
    warning: str | None = None  # on its detector
    # Of a gain that is a plain mean: each distinct prompt's part in its error, for pooling gains.
    errors: Scores | None = field(default=None, compare=False, repr=False)

    @property
    def place(self) -> Place:
        return Place(self.kind, self.model, self.prompts, self.method, self.metric)

    def record(self) -> dict[str, Any]:
        """As plain values, for a file."""
        return {k: v for k, v in asdict(replace(self, errors=None)).items() if k != "errors"}


def finding(gain: Estimate, higher_is_better: bool | None) -> str:
    if gain.interval == (0, 0):
        return "no change"
    low, high = gain.interval or (0, 0)
    if low <= 0 <= high:
        return "unclear"
    if higher_is_better is None:
        return "higher" if low > 0 else "lower"
    return "gain" if (low > 0) == higher_is_better else "loss"


def make_cell(column: Column, other: Column | None, kind: str) -> Cell | None:
    place = Place(kind, *column.arm.name, column.name)
    plain, strict = (column.against(other, kind, tail) for tail in column.arm.plan.tails(place))
    if not (plain and strict):
        return None
    value, better = plain.estimate, column.metric.higher_is_better if column.metric else None
    if kind == LEVEL and column.metric:
        value = within(value, column.metric.limits, column.scale)
    findings = {finding(each, better) for each in (value, *plain.extremes)}
    return Cell(
        *place,
        value.value,
        value.interval,
        value.n,
        finding=None if kind != GAIN else "unclear" if len(findings) > 1 else findings.pop(),
        optimised=column.optimised,
        lost=plain.lost,
        extremes=strict.extremes,
        corrected=strict.estimate.interval,
        distinct_prompts=value.prompts,
        too_few=value.too_few,
        seed_share=value.seed_share,
        # If the reference's images are seen, then it is the method that lost the objects.
        warning=(other or column).blindness(),
        errors=plain.errors,
    )


def cell_or_loss(
    column: Column, other: Column | None, kind: str, losses: dict[Any, Loss]
) -> Cell | None:
    """A user's metric of the whole set runs its own code here."""
    if column.metric is None or is_built_in(type(column.metric)):
        return make_cell(column, other, kind)
    try:
        with blaming():
            cell = make_cell(column, other, kind)
        if cell is None or math.isfinite(cell.value):
            return cell
        raise PluginError(f"The summary of {column.source} is NaN or infinite.")
    except PluginError as error:
        if kind == LEVEL:
            (prompt, seed, name), arm = next(column.arm.samples()), column.arm
            about = prompt.text, seed, column.source, str(error), name, False, error.traceback
            losses[*arm.name, column.source] = Loss(arm.model, arm.prompt_set, arm.row, *about)
        return None


def columns_of(arm: Arm, metrics: dict[str, Metric], summaries: Summaries) -> dict[str, Column]:
    (rows, scales), experiment = gather(arm), arm.plan.experiment
    scales, optimised = scales | experiment.scales, optimised_by(arm)
    columns = {
        name: Column(arm, name, x, metrics.get(x), rows[x], scales[x], summaries, x in optimised)
        for name, x in experiment.columns.items()
        if x in rows
    }
    return {name: x.on(arm.timed) if name == SECONDS else x for name, x in columns.items()}


def make_cells(summaries: Summaries, arms: list[Arm], losses: dict[Any, Loss]) -> list[Cell]:
    plan = summaries.plan
    metrics, experiment, cells = {n: plan.metric(n) for n in plan.metrics}, plan.experiment, []
    for _, group in groupby(arms, key=lambda arm: (arm.model, arm.prompt_set)):
        rows = {arm.row: columns_of(arm, metrics, summaries) for arm in group}
        for row, own in ((row, own) for row, columns in rows.items() for own in columns.values()):
            for kind in kinds(experiment, row, own.name):
                against = {GAIN: experiment.reference_of(row), RATIO: experiment.focus}.get(kind)
                other = rows.get(against or "", {}).get(own.name)
                other = other and other.on(own.arm.texts)
                if (kind == LEVEL or other) and (cell := cell_or_loss(own, other, kind, losses)):
                    cells.append(cell)
    return cells
