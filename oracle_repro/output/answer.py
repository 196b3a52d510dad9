"""The one sentence with which a table begins."""

from collections import Counter

from oracle_repro.engine.cells import finding
from oracle_repro.engine.columns import GAIN
from oracle_repro.engine.statistics import Estimate
from oracle_repro.metrics.accuracy import Accuracy
from oracle_repro.metrics.registry import METRICS
from oracle_repro.output.pages import LABELS, span
from oracle_repro.output.wording import form_of, is_few, listed, number
from oracle_repro.paper.definitions import MINI, ORACLE
from oracle_repro.paper.results import TableResult
from oracle_repro.paper.rules import INCONCLUSIVE, NOT_REPRODUCED, REPRODUCED
from oracle_repro.paper.verdicts import FALLS_SHORT, Judged


def lead_column(result: TableResult) -> str:
    """The table's own, or if that was not measured, the first metric that was."""
    columns = result.plan.protocol.columns
    found = [cell.metric for cell in result.cells if columns[cell.metric] in METRICS]
    return result.plan.own.lead if result.plan.own.lead in found or not found else found[0]


def in_words(result: TableResult, cell: Judged, where: str = "") -> str:
    plan = result.plan
    is_accuracy = issubclass(METRICS[plan.protocol.columns[cell.metric]], Accuracy)
    size = number(plan, cell, cell.value) + (
        " points" if is_accuracy else f" in {LABELS[cell.metric]}"
    )
    ends = f"95%: {span(cell.interval, form_of(plan, cell))}" if cell.interval else "no interval"
    return f"{size}{where} ({ends}, {cell.n:,} pair{'s' * (cell.n != 1)})"


def what_was_found(result: TableResult) -> str:
    """With no claim of the paper to judge. A gain on one of several models must be beyond what
    looking at several would give by chance."""
    wanted = (GAIN, ORACLE, lead := lead_column(result))
    if not (cells := [c for c in result.cells if (c.kind, c.method, c.metric) == wanted]):
        return "Oracle's gain was not measured in this run."
    better = METRICS[result.plan.protocol.columns[lead]].higher_is_better
    found = [finding(Estimate(c.value, c.corrected, c.n), better) for c in cells]
    clear = {"gain", "loss", "higher", "lower"} & set(found)
    if any(map(is_few, cells)):
        start = "Too few prompts to tell what Oracle gains"
    elif not clear:
        start = "No clear change from Oracle" if better is None else "No gain from Oracle"
    elif len(set(found)) > 1:
        start = "Mixed results from Oracle"
    else:
        start = {"gain": "A gain", "loss": "A loss"}.get(found[0], "A change") + " from Oracle"
    models, sets = (
        len(set(names)) > 1 for names in zip(*(c.place[1:3] for c in cells), strict=True)
    )
    places = (f" on {cell.model}" * models + f" with {cell.prompts}" * sets for cell in cells)
    return (
        f"{start}: {listed([in_words(result, *pair) for pair in zip(cells, places, strict=True)])}."
    )


def answer(result: TableResult) -> str:
    plan, cells = result.plan, result.deciding
    if plan.scale == MINI or not cells:
        return what_was_found(result)
    start = f"Table {plan.table.number} is {result.verdict}"
    if len(cells) == 1:
        (cell,) = cells
        paper = f"where the paper has {number(plan, cell, cell.expected)}"
        why = f"; {cell.reason}" * cell.reason.startswith(FALLS_SHORT)
        return f"{start}: Oracle gains {in_words(result, cell)}, {paper}{why}."
    verdicts = [verdict for group in result.groups.values() for verdict in group]
    words = {REPRODUCED: "reproduced", NOT_REPRODUCED: "refuted", INCONCLUSIVE: "undecided"}
    tally = Counter(words.get(verdict, "undecided") for verdict in verdicts)
    counts = [f"{tally[w] or 'none'} {'are' if tally[w] > 1 else 'is'} {w}" for w in words.values()]
    return f"{start}: of Oracle's {len(verdicts)} gains over Gaussian noise, {listed(counts)}."
