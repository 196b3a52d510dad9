"""The answer with which a table begins."""

from oracle_repro.engine.cells import finding
from oracle_repro.engine.names import GAIN, OVERALL
from oracle_repro.engine.statistics import Estimate
from oracle_repro.metrics.accuracy import Accuracy
from oracle_repro.metrics.registry import METRICS
from oracle_repro.output.legend import LABELS
from oracle_repro.output.pages import span
from oracle_repro.output.wording import form_of, listed, number, per_cent
from oracle_repro.paper.decision import Share
from oracle_repro.paper.definitions import LATER_LOOK, miniature_target
from oracle_repro.paper.names import DIFFERS, ORACLE, SET_UP, VERDICT
from oracle_repro.paper.results import TableResult
from oracle_repro.paper.rules import LOST
from oracle_repro.paper.verdicts import Judged
from oracle_repro.prompts.pairing.listing import counted


def lead_column(result: TableResult) -> str:
    """The table's own, or if that was not measured, the first metric that was."""
    columns = result.plan.protocol.columns
    found = [cell.metric for cell in result.cells if columns[cell.metric] in METRICS]
    return result.plan.own.lead if result.plan.own.lead in found or not found else found[0]


def in_words(result: TableResult, cell: Judged, where: str) -> str:
    plan = result.plan
    is_accuracy = issubclass(METRICS[plan.protocol.columns[cell.metric]], Accuracy)
    unit = "points" if is_accuracy else f"in {LABELS[cell.metric]}"
    level = "95% over all rounds" if plan.look([cell.model]) == LATER_LOOK else "95%"
    said = (
        f"{level}: {span(cell.interval, form_of(plan, cell))}" if cell.interval else "no interval"
    )
    return f"{number(plan, cell, cell.value)} {unit}{where} ({said}, {counted(cell.n, 'pair')})"


def opening(cells: list[Judged], higher_is_better: bool | None) -> str:
    """A gain on one of several models must be beyond what looking at several gives by chance."""
    if not (cells := [cell for cell in cells if not cell.too_few]):
        return "Too few prompts to tell what Oracle gains"
    found = {finding(Estimate(c.value, c.corrected, c.n), higher_is_better) for c in cells}
    if found <= {"unclear", "no change"}:
        return f"No clear {'change' if higher_is_better is None else 'gain or loss'} from Oracle"
    if len(found) > 1:
        return "Mixed results from Oracle"
    return {"gain": "A gain", "loss": "A loss"}.get(found.pop(), "A change") + " from Oracle"


def what_was_found(result: TableResult) -> str:
    """With no claim of the paper to judge."""
    wanted = (GAIN, ORACLE, lead := lead_column(result))
    if not (cells := [c for c in result.cells if (c.kind, c.method, c.metric) == wanted]):
        return "Oracle's gain was not measured in this run."
    start = opening(cells, METRICS[result.plan.protocol.columns[lead]].higher_is_better)
    models, sets = (
        len(set(names)) > 1 for names in zip(*(c.place[1:3] for c in cells), strict=True)
    )
    places = (f" on {cell.model}" * models + f" with {cell.prompts}" * sets for cell in cells)
    gains = listed([in_words(result, *pair) for pair in zip(cells, places, strict=True)])
    # Only this score is on the scale of one of the paper's.
    claim, ends = miniature_target(), [cell.interval for cell in cells if not cell.too_few]
    if lead == OVERALL and ends and all(x and x[0] <= 0 and claim <= x[1] for x in ends):
        return f"{start}: {gains}. That allows both no gain and the paper's {claim:+.1f}."
    return f"{start}: {gains}."


def name_of_share(share: Share) -> str:
    return f"on {share.model}" if share.model else f"without {LABELS[share.without or '']}"


def grounds(result: TableResult) -> str | None:
    """What the verdict rests on, where the table's own share does not show it."""
    assert result.decision
    decision, (whole, *parts) = result.decision, result.decision.shares
    if reason := result.reservation(decision.verdict):
        return reason
    if whole.verdict == decision.verdict:
        is_lost = whole.reason.startswith(LOST)
        return whole.reason if is_lost else None
    if part := next((x for x in parts if x.verdict == decision.verdict), None):
        lost = f", and {part.reason}" * part.reason.startswith(LOST)
        return f"{name_of_share(part)} it reaches {per_cent(part.cell)}{lost}"
    first, *others = decision.refuted
    gain = f"its gain in {LABELS[first.metric]} on {first.model} and {first.prompts}"
    more = f", as {'are' if others[1:] else 'is'} {len(others)} more" * bool(others)
    return f"{gain} is refuted by itself{more}"


def departures(result: TableResult) -> str:
    """What a reader must know before trusting a verdict."""
    options, found = result.plan.options, []
    if result.shares[0].cell.too_few:
        found.append("there are too few prompts to trust that interval")
    if options.reading != "paper":
        found.append(f"Oracle ran in the {options.reading} reading")
    if options.dtype:
        found.append(f"the models ran in {options.dtype}")
    if count := sum(cell.role == SET_UP and cell.verdict == DIFFERS for cell in result.claims):
        found.append(f"our set-up differs from the paper's in {counted(count, 'score')}")
    return f"; note that {listed(found)}" if found else ""


def answer(result: TableResult) -> str:
    if not result.shares:
        return what_was_found(result)
    gains = f" of the paper's gain{'s' * (result.plan.family_sizes[VERDICT] > 1)}"
    reaches = f"Oracle reaches {per_cent(result.shares[0].cell, gains)}"
    why = f"; {reason}" if (reason := grounds(result)) else ""
    return (
        f"Table {result.plan.table.number} is {result.verdict}: {reaches}{why}{departures(result)}."
    )
