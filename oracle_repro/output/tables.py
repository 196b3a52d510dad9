"""A table's page: the answer, one compact grid and its notes; on request, every number."""

from collections.abc import Iterator
from itertools import groupby

from oracle_repro.engine.cells import kinds
from oracle_repro.engine.gathering import Expense
from oracle_repro.engine.names import GAIN, LEVEL, OVERALL, RATIO
from oracle_repro.metrics.registry import METRICS
from oracle_repro.models.traits import MINIATURE_NOTE
from oracle_repro.output import notes
from oracle_repro.output.answer import answer, lead_column
from oracle_repro.output.legend import LABELS
from oracle_repro.output.pages import FEW, FEW_NOTE, Grid, Page
from oracle_repro.output.wording import heading, interval, measured, number
from oracle_repro.paper.names import GAUSSIAN, MINI, NOT_RUN, ORACLE, VERDICT
from oracle_repro.paper.results import TableResult
from oracle_repro.paper.selection import TablePlan
from oracle_repro.paper.verdicts import Judged
from oracle_repro.prompts.pairing.listing import counted


def groups(result: TableResult) -> Iterator[tuple[str, list[Judged], list[Expense]]]:
    """Each model and prompt set: its name and size, its cells, and what its rows cost."""
    plan = result.plan
    for group, cells in groupby(result.cells, key=lambda cell: (cell.model, cell.prompts)):
        count, seeds = len(plan.experiment.prompts[group[1]]), plan.seeds_on(group)
        title = f"{' on '.join(group)}, {counted(count, 'prompt')} × {counted(seeds, 'seed')}"
        yield title, list(cells), [e for e in result.expenses if (e.model, e.prompts) == group]


def cost(spent: Expense) -> str:
    return f"{spent.runs:.2f}" if spent.runs else NOT_RUN


def is_shown(result: TableResult, cell: Judged) -> bool:
    """Beside each method's lead metric stand those of Oracle's gains that the table is about."""
    if (cell.kind, cell.method) != (GAIN, ORACLE):
        return False
    plan, metric = result.plan, METRICS.get(result.plan.protocol.columns[cell.metric])
    if plan.scale != MINI and plan.own.lead != OVERALL and result.deciding:
        return cell.role == VERDICT
    return metric is not None and metric.higher_is_better is not None


def summary(result: TableResult) -> Grid:
    plan, lead, rows = result.plan, lead_column(result), list[list[str]]()
    is_judged = plan.scale != MINI and bool(result.deciding)

    def gain_of(cell: Judged | None) -> list[str]:
        if cell is None:
            return [""] * (3 + is_judged)
        verdict = cell.verdict * (cell.role == VERDICT)  # the others are in the details
        last = [number(plan, cell, cell.expected), verdict] if is_judged else [cell.finding]
        return [measured(plan, cell), interval(plan, cell, is_judged), *map(str, last)]

    for title, cells, expenses in groups(result):
        rows.append([f"{title}: {LABELS[lead]}"])
        found = {(cell.kind, cell.method, cell.metric): cell for cell in cells}
        for spent in sorted(expenses, key=lambda each: each.method not in (GAUSSIAN, ORACLE)):
            method = spent.method
            more = [c.metric for c in cells if c.method == method and is_shown(result, c)]
            for metric in dict.fromkeys([lead, *more]):
                level, is_first = found.get((LEVEL, method, metric)), metric == lead
                name = plan.own.rows[method].label if is_first else f"  {LABELS[metric]}"
                score, runs = measured(plan, level) if level else NOT_RUN, cost(spent) * is_first
                rows.append([name, runs, score, *gain_of(found.get((GAIN, method, metric)))])
    last = ["Paper", "Verdict"] if is_judged else ["Finding"]
    return Grid(heading(plan), ["Method", "Runs", "Score", "Gain", "95% interval", *last], rows)


def levels(plan: TablePlan, title: str, cells: list[Judged], expenses: list[Expense]) -> Grid:
    found = {(cell.method, cell.metric): cell for cell in cells if cell.kind == LEVEL}
    columns, rows = plan.protocol.columns, []
    for spent in expenses:
        line = [found.get((spent.method, column)) for column in columns]
        gaps = [NOT_RUN * bool(kinds(plan.experiment, spent.method, name)) for name in columns]
        texts = [measured(plan, c) if c else gap for c, gap in zip(line, gaps, strict=True)]
        rows.append([plan.own.rows[spent.method].label, *texts, cost(spent)])
        claims = [cell if cell and cell.expected is not None else None for cell in line]
        if plan.scale != MINI and any(claims):
            printed = (number(plan, c, c.expected) if c else "" for c in claims)
            rows.append(["  in the paper", *printed, ""])
            rows.append(["  check", *(c.verdict if c else "" for c in claims), ""])
    return Grid(
        f"Levels: {title}", ["Method", *(LABELS[column] for column in columns), "Runs"], rows
    )


def gains(plan: TablePlan, title: str, cells: list[Judged]) -> Grid:
    is_mini, rows = plan.scale == MINI, []
    shown = [c for c in cells if c.kind == GAIN or (c.kind == RATIO and not is_mini)]
    for method, own in groupby(shown, key=lambda cell: cell.method):
        rows.append([plan.own.rows[method].label])
        for cell in own:
            name = "Time over Oracle's" if cell.kind == RATIO else LABELS[cell.metric]
            if is_mini:
                last = [cell.finding or "", cell.paper_sign or ""]
            elif cell.expected is None:
                last = ["", cell.finding or ""]
            else:
                last = [number(plan, cell, cell.expected), cell.verdict]
            is_judged = not is_mini and cell.expected is not None
            rows.append([f"  {name}", measured(plan, cell), interval(plan, cell, is_judged), *last])
    last = ["Finding", "Paper's sign"] if is_mini else ["Paper", "Verdict"]
    return Grid(f"Gains: {title}", ["Metric", "Gain", "95% interval", *last], rows)


def details(result: TableResult) -> list[Grid]:
    grids = []
    for title, cells, expenses in groups(result):
        grids += [levels(result.plan, title, cells, expenses), gains(result.plan, title, cells)]
    return [grid for grid in grids if grid.rows]


def legend(result: TableResult, grids: list[Grid]) -> Iterator[str]:
    plan, texts = result.plan, "".join(t for grid in grids for row in grid.rows for t in row[1:])
    yield "A gain is over Gaussian noise from the same seeds."
    yield "Runs are the cost of an image, where a plain one costs 1."
    if (count := plan.family_sizes[VERDICT]) > 1 and result.shares:
        yield (
            f"The share that Oracle reaches pools the {count} gains that can be compared with the "
            "paper's. Each also has its own verdict, which is inconclusive if it is too small."
        )
    if result.shares and (count > 1 or plan.adds_seeds):
        yield "Intervals are widened, so that all hold at once, however many seeds are added."
    if "†" in texts:
        yield "† The method optimised this metric or a close relative, so it is no fair test."
    yield from [FEW_NOTE] * (FEW in texts)
    if "geneval" in plan.own.columns.values():
        yield "GenEval is approximate here: its rules are exact, but its detector is a look-alike."


def result_page(result: TableResult, in_detail: bool = False) -> Page:
    plan = result.plan
    grids = [summary(result), *(details(result) if in_detail else ())]
    checks = notes.against_stored_run if plan.scale == MINI else notes.against_paper
    return [
        answer(result),
        grids[0],
        *notes.shares(result),
        *notes.protocol(result),
        *notes.rounds(result),
        *checks(result),
        *plan.subsets,
        *plan.left_out,
        *notes.mishaps(result),
        *legend(result, grids),
        *[MINIATURE_NOTE] * (plan.scale == MINI),
        *grids[1:],
        *(notes.fine_print(result) if in_detail else ()),
    ]
