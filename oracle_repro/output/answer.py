"""The one sentence with which a table begins."""

from collections import Counter

from oracle_repro.engine.cells import finding
from oracle_repro.engine.names import GAIN
from oracle_repro.engine.statistics import Estimate
from oracle_repro.metrics.accuracy import Accuracy
from oracle_repro.metrics.registry import METRICS
from oracle_repro.output.legend import LABELS
from oracle_repro.output.pages import span
from oracle_repro.output.wording import form_of, listed, number
from oracle_repro.paper.names import (
    DIFFERS,
    INCONCLUSIVE,
    MINI,
    NOT_REPRODUCED,
    ORACLE,
    REPRODUCED,
    SET_UP,
)
from oracle_repro.paper.results import TableResult
from oracle_repro.paper.verdicts import Judged
from oracle_repro.prompts.pairing.listing import counted


def lead_column(result: TableResult) -> str:
    """The table's own, or if that was not measured, the first metric that was."""
    columns = result.plan.protocol.columns
    found = [cell.metric for cell in result.cells if columns[cell.metric] in METRICS]
    return result.plan.own.lead if result.plan.own.lead in found or not found else found[0]


def in_words(result: TableResult, cell: Judged, where: str = "", corrected: bool = False) -> str:
    plan, ends = result.plan, cell.corrected if corrected else cell.interval
    is_accuracy = issubclass(METRICS[plan.protocol.columns[cell.metric]], Accuracy)
    unit = "points" if is_accuracy else f"in {LABELS[cell.metric]}"
    level = "95% over all rounds" if plan.options.decide else "95%"
    said = f"{level}: {span(ends, form_of(plan, cell))}" if ends else "no interval"
    return f"{number(plan, cell, cell.value)} {unit}{where} ({said}, {counted(cell.n, 'pair')})"


def what_was_found(result: TableResult) -> str:
    """With no claim of the paper to judge. A gain on one of several models must be beyond what
    looking at several would give by chance."""
    wanted = (GAIN, ORACLE, lead := lead_column(result))
    if not (cells := [c for c in result.cells if (c.kind, c.method, c.metric) == wanted]):
        return "Oracle's gain was not measured in this run."
    better = METRICS[result.plan.protocol.columns[lead]].higher_is_better
    found = [finding(Estimate(c.value, c.corrected, c.n), better) for c in cells]
    clear = {"gain", "loss", "higher", "lower"} & set(found)
    if any(cell.too_few for cell in cells):
        start = "Too few prompts to tell what Oracle gains"
    elif not clear:
        is_hopeful = any(cell.value > 0 if better else cell.value < 0 for cell in cells)
        what = "clear change" if better is None else "clear gain" if is_hopeful else "gain"
        start = f"No {what} from Oracle"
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


def departures(result: TableResult) -> str:
    """What a reader must know before trusting a verdict."""
    options, found = result.plan.options, []
    if options.reading != "paper":
        found.append(f"Oracle ran in the {options.reading} reading")
    if options.dtype:
        found.append(f"the models ran in {options.dtype}")
    if count := sum(cell.role == SET_UP and cell.verdict == DIFFERS for cell in result.claims):
        found.append(f"our set-up differs from the paper's in {counted(count, 'level')}")
    return f"; note that {listed(found)}" if found else ""


def answer(result: TableResult) -> str:
    plan, cells = result.plan, result.deciding
    if plan.scale == MINI or not cells:
        return what_was_found(result)
    start, end = f"Table {plan.table.number} is {result.verdict}", f"{departures(result)}."
    if len(cells) == 1:
        (cell,) = cells
        gain, paper = in_words(result, cell, corrected=True), number(plan, cell, cell.expected)
        why = f"; {cell.reason}" * (result.verdict == INCONCLUSIVE)
        return f"{start}: Oracle's gain is {gain}, where the paper has {paper}{why}{end}"
    verdicts = [verdict for group in result.groups.values() for verdict in group]
    words = {REPRODUCED: "reproduced", NOT_REPRODUCED: "refuted", INCONCLUSIVE: "undecided"}
    tally = Counter(words.get(verdict, "undecided") for verdict in verdicts)
    counts = [f"{tally[w] or 'none'} {'are' if tally[w] > 1 else 'is'} {w}" for w in words.values()]
    if short := [cell for cell in cells if cell.falls_short]:
        end = f"; for {len(short)} of the undecided, {short[0].reason}{end}"
    return f"{start}: of Oracle's {len(verdicts)} gains over Gaussian noise, {listed(counts)}{end}"
