"""A table's result: the engine's cells, each with its verdict, and one verdict for them all."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from oracle_repro.engine.cells import Place
from oracle_repro.engine.run import Result
from oracle_repro.errors import InputError
from oracle_repro.metrics.accuracy import Accuracy
from oracle_repro.metrics.registry import METRICS
from oracle_repro.paper.decision import Decision, Share
from oracle_repro.paper.definitions import miniature_target, reason_from
from oracle_repro.paper.names import (
    DIFFERS,
    IN_PART,
    INCONCLUSIVE,
    MINI,
    NOT_COMPARABLE,
    NOT_REPRODUCED,
    REPEATS,
    REPRODUCED,
    VERDICT,
)
from oracle_repro.paper.selection import TablePlan
from oracle_repro.paper.verdicts import (
    FALLS_SHORT,
    Judged,
    load_stored,
    run_obstacle,
    stored_path,
    with_verdict,
)
from oracle_repro.writing import replacing


@dataclass(frozen=True)
class TableResult(Result):
    plan: TablePlan
    cells: Sequence[Judged]
    # These two are of a run that may add seeds.
    stops: dict[str, str] = field(default_factory=dict)  # why each model got no more
    first_round: "TableResult | None" = None

    @cached_property
    def claims(self) -> list[Judged]:
        """The cells that the table is checked for."""
        checked = set(self.plan.table.claims(self.plan.scale))
        return [cell for cell in self.cells if cell.place in checked]

    @property
    def not_run(self) -> list[Place]:
        measured = {cell.place for cell in self.cells}
        return [claim for claim in self.plan.table.claims(self.plan.scale) if claim not in measured]

    @property
    def deciding(self) -> list[Judged]:
        """Oracle's gains, on which the answer rests."""
        return [cell for cell in self.cells if cell.role == VERDICT]

    @cached_property
    def decision(self) -> Decision | None:
        """On those of them that can be compared. A miniature has no claim of the paper. It asks
        whether Oracle raises its accuracy as much as the paper says that it raises SDXL's."""
        plan, cells = self.plan, self.deciding
        if plan.scale == MINI:
            kinds = [METRICS[plan.protocol.columns[cell.metric]] for cell in cells]
            pairs = zip(cells, kinds, strict=True)
            gains = [(c, miniature_target()) for c, kind in pairs if issubclass(kind, Accuracy)]
        else:
            gains = [(c, c.expected) for c in cells if c.expected and c.verdict != NOT_COMPARABLE]
            # One that failures have cut to a single prompt has no spread to be weighed by.
            gains = [gain for gain in gains if gain[0].interval] or gains
        return Decision(plan.table, plan.scale, [*gains], plan.look) if gains else None

    @cached_property
    def shares(self) -> list[Share]:
        """Of the paper's gains, each with the verdict that this run allows it."""
        if self.plan.scale == MINI or not self.decision:
            return []

        def allowed(share: Share) -> Share:
            reason = self.reservation(share.verdict)
            return share._replace(verdict=INCONCLUSIVE, reason=reason) if reason else share

        return list(map(allowed, self.decision.shares))

    def reservation(self, verdict: str) -> str | None:
        """Why this run cannot have a verdict that its numbers would give."""
        assert self.decision
        plan, cells = self.plan, [cell for cell, _ in self.decision.gains]
        for _, reason in filter(None, (run_obstacle(plan, cell) for cell in cells)):
            return reason
        if verdict == NOT_REPRODUCED and (guess := reason_from(plan.own.guesses, cells[0].place)):
            return f"{FALLS_SHORT}, but {guess}"
        asked = [x for x in plan.protocol.places() if plan.table.role(plan.scale, x) == VERDICT]
        measured = [cell for cell in self.deciding if cell.interval]
        if verdict == REPRODUCED and (failed := len(asked) - len(measured)):
            return f"{failed} of Oracle's gains could not be measured"
        return None

    @cached_property
    def verdict(self) -> str:
        """A miniature's is whether it repeats its stored run, which has the first round's seeds."""
        if self.plan.scale == MINI:
            found = {cell.verdict for cell in (self.first_round or self).claims}
            return next((word for word in (DIFFERS, REPEATS) if word in found), INCONCLUSIVE)
        if not self.decision or self.reservation(verdict := self.decision.verdict):
            return INCONCLUSIVE
        is_part = len(self.decision.gains) < self.plan.family_sizes[VERDICT]
        return IN_PART if verdict == REPRODUCED and is_part else verdict


def conclude(plan: TablePlan, result: Result) -> TableResult:
    stored = load_stored(plan.table.number) if plan.scale == MINI else {}
    cells = [with_verdict(plan, cell, stored) for cell in result.cells]
    rows = {arm.row: plan.protocol.rows[arm.row] for arm in result.arms}
    if len(result.arms) < len(plan.arms):  # only the first rows are finished
        plan = replace(plan, protocol=replace(plan.protocol, rows=rows))
    return TableResult(plan, result.arms, result.work, cells, result.expenses)


def record(result: TableResult) -> None:
    """Make a whole miniature run the one that later runs are checked against."""
    plan = result.plan
    if result.work.losses:
        raise InputError(
            f"Only a whole run can be recorded, and this failed: {result.work.losses[0]}"
        )
    if plan.scale != MINI or plan.partial or plan.protocol.seeds != plan.own.seeds:
        raise InputError("Only a miniature table's own protocol can be recorded.")
    lines = []
    for cell in result.claims:
        ends = [round(end, 6) for end in cell.interval or ()]
        fields = {"value": round(cell.value, 6), "interval": ends, "n": cell.n}
        lines.append(f' "{cell.place}": {json.dumps(fields)}')
    # One claim a line, so that a change shows well in a diff.
    claims = ",\n".join(lines)
    text = f'{{"provenance": {json.dumps(result.provenance)}, "claims": {{\n{claims}\n}}}}'
    with replacing(stored_path(plan.table.number)) as file:
        file.write(text.encode() + b"\n")
