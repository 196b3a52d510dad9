"""What is said about a table, as plain text in grids. `formats` gives it a form."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import groupby

from oracle_repro.devices import size
from oracle_repro.engine.cells import Cell, kinds
from oracle_repro.engine.columns import GAIN, LEVEL, RATIO
from oracle_repro.engine.experiment import NORM, OVERALL, SECONDS
from oracle_repro.engine.forecast import Forecast
from oracle_repro.engine.gathering import Expense
from oracle_repro.engine.run import Result
from oracle_repro.metrics.registry import METRICS
from oracle_repro.models.traits import MINIATURE_NOTE
from oracle_repro.paper.definitions import MINI, OBJECTIVE_GAIN
from oracle_repro.paper.results import TableResult
from oracle_repro.paper.selection import TablePlan
from oracle_repro.paper.verdicts import NOT_REPRODUCED, NOT_RUN, Judged

LABELS = {name: metric.label for name, metric in METRICS.items()} | {
    "single_object": "Single object",
    "two_object": "Two objects",
    "counting": "Counting",
    "colors": "Colour",
    "position": "Position",
    "color_attr": "Colour attribution",
    OVERALL: "Overall",
    OBJECTIVE_GAIN: "Objective, % gain",
    NORM: "Noise RMS",
    SECONDS: "Seconds",
}


@dataclass(frozen=True)
class Grid:
    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # the columns at the left that name a row


Page = list[str | Grid]  # the first text is its heading


def decimals(plan: TablePlan, column: str) -> int:
    metric = plan.protocol.columns[column]
    if metric == NORM or metric in plan.protocol.scales:
        return 4
    return {SECONDS: 3, "judge": 1}.get(metric, 2)


def number(plan: TablePlan, cell: Cell, value: float | None) -> str:
    if value is None:
        return ""
    if cell.kind == RATIO:
        return f"{value:.1f}×"
    return f"{value:{'+' if cell.kind == GAIN else ''}z.{decimals(plan, cell.metric)}f}"


def interval(plan: TablePlan, cell: Cell) -> str:
    return (
        " to ".join(number(plan, cell, end) for end in cell.interval) if cell.interval else "none"
    )


def measured(plan: TablePlan, cell: Cell) -> str:
    return number(plan, cell, cell.value) + "†" * cell.optimised


def describe(cell: Judged) -> str:
    """A claim in one line, with all that is needed to judge it."""
    ends = "{:.5g} to {:.5g}".format(*cell.interval) if cell.interval else "none"
    expected, tolerance = (
        "none" if x is None else f"{x:.5g}" for x in (cell.expected, cell.tolerance)
    )
    return (
        f"{cell.place}: {cell.verdict} ({cell.reason}); expected {expected}, measured "
        f"{cell.value:.5g}, 95% interval {ends}, tolerance {tolerance}, n = {cell.n}"
    )


def levels(plan: TablePlan, title: str, cells: list[Judged], spent: list[Expense]) -> Grid:
    found = {(cell.method, cell.metric): cell for cell in cells if cell.kind == LEVEL}
    runs, rows = {expense.method: f"{expense.runs:.2f}" for expense in spent if expense.runs}, []
    for method, row in plan.own.rows.items():
        line = [found.get((method, column)) for column in plan.own.columns]
        gaps = [NOT_RUN * bool(kinds(plan.experiment, method, name)) for name in plan.own.columns]
        texts = [measured(plan, c) if c else gap for c, gap in zip(line, gaps, strict=True)]
        rows.append([row.label, *texts, runs.get(method, NOT_RUN)])
        claims = [cell if cell and cell.expected is not None else None for cell in line]
        if plan.scale != MINI and any(claims):
            printed = (number(plan, c, c.expected) if c else "" for c in claims)
            rows.append(["  in the paper", *printed, ""])
            rows.append(["  verdict", *(c.verdict if c else "" for c in claims), ""])
    return Grid(title, ["Method", *(LABELS[column] for column in plan.own.columns), "Runs"], rows)


def gains(plan: TablePlan, title: str, cells: list[Judged]) -> Grid:
    is_mini, rows = plan.scale == MINI, []
    shown = [c for c in cells if c.kind == GAIN or (c.kind == RATIO and not is_mini)]
    for method, own in groupby(shown, key=lambda cell: cell.method):
        for index, cell in enumerate(own):
            names = ["" if index else plan.own.rows[method].label, LABELS[cell.metric]]
            if cell.kind == RATIO:
                names[1] = "Time over Oracle's"
            if is_mini:
                last = [cell.finding or "", cell.paper_sign or ""]
            elif cell.expected is None:
                last = ["", cell.finding or ""]
            else:
                last = [number(plan, cell, cell.expected), str(cell.verdict)]
            rows.append([*names, measured(plan, cell), interval(plan, cell), *last])
    last = ["Finding", "Paper's sign"] if is_mini else ["Paper", "Verdict"]
    return Grid(title, ["Method", "Metric", "Gain", "95% interval", *last], rows, labels=2)


def work_done(result: Result) -> Iterator[str]:
    work, arms, damaged = result.work, result.arms, sorted(result.plan.store.damaged)
    images, scores = sum(a.size for a in arms), sum(a.due(n) for a in arms for n in a.metrics)
    made = f"{work.images:,} of {images:,} images and {work.scores:,} of {scores:,} scores"
    yield f"{'Tried to make' if work.losses else 'Made'} {made}; the rest were in the store."
    yield from (f"Damaged, and so not used: {path}" for path in damaged[:10])
    if damaged[10:]:
        yield f"Damaged, and so not used: {len(damaged) - 10} more files."


def heading(plan: TablePlan) -> str:
    mini = ", in miniature" if plan.scale == MINI else ""
    return f"Table {plan.table.number}: {plan.table.title}{mini}" + " (partial)" * plan.partial


def mishaps(result: TableResult) -> Iterator[str]:
    losses = result.work.losses
    if losses:
        total = sum(arm.size for arm in result.arms)
        images = sum(loss.metric is None for loss in losses)
        yield (
            f"{images:,} of {total:,} images failed, and {len(losses) - images:,} "
            "scores of the others. The gains leave out their pairs. Another run tries them again."
        )
        yield "A level has all of its own row's samples, so a gain can differ from two levels' gap."
        yield from (f"Failed: {loss}" for loss in losses[:10])
        yield from ["--json names the others."] * bool(losses[10:])
    for arm, spent in zip(result.arms, result.expenses, strict=True):
        counts = {
            "kept their initial noise unchanged": 0 if arm.method.chooses else spent.unmoved,
            f"failed in {arm.setup.dtype}, and were made in a wider precision": spent.widened,
            "recomputed activations, for lack of memory or after an overflow": spent.recomputed,
        }
        row = f"{result.plan.own.rows[arm.row].label} on {arm.model} and {arm.prompt_set}"
        yield from (
            f"{row}: {n:,} of {arm.size:,} samples {what}." for what, n in counts.items() if n
        )


def notes(result: TableResult) -> Iterator[str]:
    plan, claims = result.plan, result.claims
    tally = Counter(str(cell.verdict) for cell in claims) + Counter({NOT_RUN: len(result.not_run)})
    against = "the stored miniature run" if plan.scale == MINI else "the paper"
    yield f"Checked against {against}: {', '.join(f'{n} {word}' for word, n in tally.items())}."
    failed = [describe(cell) for cell in claims if cell.verdict == NOT_REPRODUCED]
    yield from failed[:5] + ["--format csv has the others."] * bool(failed[5:])
    if plan.scale != MINI:
        reasons = (c.reason for c in claims if c.verdict == "not comparable")
        yield from (f"Not comparable: {reason}." for reason in dict.fromkeys(reasons))
    yield from plan.left_out
    yield from mishaps(result)
    yield from plan.fitted_budgets
    yield "Runs are the operations from prompt to image, of every network; one plain image is 1."
    yield 'A gain is paired with Gaussian noise; "unclear" means that its interval includes zero.'
    if any(cell.optimised for cell in result.cells):
        yield "† The method optimised this metric or a close relative, so it is no fair test."
    for name in (name for name in ("judge", "geneval") if name in plan.own.columns):
        yield f"{LABELS[name]} is the {METRICS[name].unit}."
    if "geneval" in plan.own.columns.values():
        yield "GenEval is approximate here: its rules are exact, but its detector is a twin."
    if plan.options.reading != "paper":
        yield f"Oracle ran in the {plan.options.reading} reading."
    hardware = dict.fromkeys(f"{o['hardware']}, {o['dtype']}" for o in result.provenance)
    yield f"Drawn on {' and '.join(hardware)}."
    if plan.scale == MINI:
        twins = [f"{a} for {b}" for a, b in plan.own.stands_for.items()]
        yield f"The paper's signs are not measured here; they take {', '.join(twins)}."
        yield MINIATURE_NOTE


def result_page(result: TableResult) -> Page:
    plan = result.plan
    page: Page = [heading(plan)]
    for (model, prompts), group in groupby(result.cells, key=lambda c: (c.model, c.prompts)):
        cells, count = list(group), min(plan.set_sizes[prompts], plan.options.limit or 10**9)
        title = f"{model} on {prompts}: prompts × seeds = {count} × {plan.protocol.seeds}"
        spent = [e for e in result.expenses if (e.model, e.prompts) == (model, prompts)]
        page.append(levels(plan, title, cells, spent))
        page.append(gains(plan, f"{model} on {prompts}: gains", cells))
    return [part for part in page if isinstance(part, str) or part.rows] + [*notes(result)]


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def forecast_page(plan: TablePlan, forecast: Forecast) -> Page:
    header = ["Model", "Prompts", "Method", "Images to make", "Stored", "Scores to make", "Time"]
    rows = [
        [r.model, r.prompts, r.method]
        + [f"{n:,}" for n in (r.images_to_make, r.images_stored, r.scores_to_make)]
        + [duration(r.seconds)]
        for r in forecast.rows
    ]
    files = [[name, f"{megabytes:,}"] for name, megabytes in forecast.downloads.items()]
    return [
        heading(plan),
        Grid(f"Dry run, with the store {plan.options.store}", header, rows, labels=3),
        Grid("Downloads", ["Source", "MB, about"], files) if files else "Downloads: none.",
        *(f"Damaged, and so not used: {path}" for path in sorted(plan.store.damaged)),
        *(
            f"Other code stored {r.method} on {r.model}. Up to {r.images_to_audit} images "
            "will be made again, and all of them if those differ."
            for r in forecast.rows
            if r.images_to_audit
        ),
        *plan.left_out,
        *plan.fitted_budgets,
        f"Estimated time: {duration(forecast.seconds)} on {forecast.machine}, without scoring. "
        "It is a rough figure from counts of network passes, or a row's own stored times.",
        f"{plan.first_rows} will come first, in {duration(forecast.answer_seconds)}. "
        f"The store grows by about {size(forecast.store_bytes)}.",
    ]
