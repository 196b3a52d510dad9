"""A table's numbers and names, as text."""

from oracle_repro.engine.cells import Cell
from oracle_repro.engine.names import GAIN, NORM, RATIO, SECONDS
from oracle_repro.output.pages import FEW, figure, span
from oracle_repro.paper.names import MINI
from oracle_repro.paper.selection import TablePlan
from oracle_repro.paper.verdicts import Judged


def form_of(plan: TablePlan, cell: Cell) -> str:
    metric = plan.protocol.columns[cell.metric]
    digits = (
        4 if metric in (NORM, *plan.protocol.scales) else {SECONDS: 3, "judge": 1}.get(metric, 2)
    )
    return ".1f" if cell.kind == RATIO else f"{'+' * (cell.kind == GAIN)}.{digits}f"


def number(plan: TablePlan, cell: Cell, value: float | None) -> str:
    return "" if value is None else figure(value, form_of(plan, cell)) + "×" * (cell.kind == RATIO)


def measured(plan: TablePlan, cell: Cell) -> str:
    return number(plan, cell, cell.value) + "†" * cell.optimised


def interval(plan: TablePlan, cell: Cell, corrected: bool = False) -> str:
    ends = cell.corrected if corrected else cell.interval
    return span(ends, form_of(plan, cell)) + FEW * (cell.too_few and bool(ends))


def per_cent(share: Cell, of: str = "") -> str:
    """A share with the interval that its verdict rests on, as in "93% (95%: 71 to 115)"."""
    ends = share.corrected and [100 * end for end in share.corrected]
    said = f"95%: {span(ends, '.0f')}" if ends else "no interval"
    return f"{figure(100 * share.value, '.0f')}%{of} ({said})"


def describe(cell: Judged) -> str:
    """A claim in one line, with all that is needed to judge it."""
    expected, value, tolerance = (
        "none" if x is None else figure(x, ".5g")
        for x in (cell.expected, cell.value, cell.tolerance)
    )
    return (
        f"{cell.place}: {cell.verdict} ({cell.reason}); expected {expected}, measured {value}, "
        f"corrected interval {span(cell.corrected, '.5g')}, tolerance {tolerance}, n = {cell.n}"
    )


def heading(plan: TablePlan) -> str:
    mini = ", in miniature" if plan.scale == MINI else ""
    rounds = ", in rounds" if plan.options.decide else ""
    return (
        f"Table {plan.table.number}: {plan.table.title}{mini}{rounds}" + " (partial)" * plan.partial
    )


def listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
