"""A table's result: the engine's cells, each with its verdict, and one verdict for them all."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from oracle_repro.engine.cells import Place
from oracle_repro.engine.run import Result
from oracle_repro.errors import InputError
from oracle_repro.paper.names import (
    DIFFERS,
    IN_PART,
    INCONCLUSIVE,
    MINI,
    NOT_COMPARABLE,
    NOT_RUN,
    REPEATS,
    REPRODUCED,
    VERDICT,
)
from oracle_repro.paper.rounds import Group
from oracle_repro.paper.rules import judge_group, judge_table
from oracle_repro.paper.selection import TablePlan
from oracle_repro.paper.verdicts import Judged, load_stored, stored_path, with_verdict
from oracle_repro.writing import replacing


@dataclass(frozen=True)
class TableResult(Result):
    plan: TablePlan
    cells: Sequence[Judged]
    # These two are of `--decide`.
    stops: dict[Group, str] = field(default_factory=dict)  # why each group got no more seeds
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
    def groups(self) -> dict[Group, list[str]]:
        """The verdicts on those gains that the options ask for, even if they failed."""
        plan, verdicts = self.plan, {cell.place: cell.verdict for cell in self.cells}
        found = defaultdict(list)
        for claim in plan.protocol.places():
            if plan.table.role(plan.scale, claim) == VERDICT:
                found[claim.model, claim.prompts].append(verdicts.get(claim, NOT_RUN))
        return found

    @cached_property
    def verdict(self) -> str:
        """A miniature's is whether it repeats its stored run, which has the first round's seeds."""
        if self.plan.scale == MINI:
            found = {cell.verdict for cell in (self.first_round or self).claims}
            return next((word for word in (DIFFERS, REPEATS) if word in found), INCONCLUSIVE)
        verdict = judge_table(list(map(judge_group, self.groups.values())))
        if verdict != REPRODUCED:
            return verdict
        if any(cell.falls_short for cell in self.deciding):
            return INCONCLUSIVE
        judged = sum(cell.verdict != NOT_COMPARABLE for cell in self.deciding)
        return REPRODUCED if judged == self.plan.family_sizes[VERDICT] else IN_PART


def conclude(plan: TablePlan, result: Result) -> TableResult:
    stored = load_stored(plan.table.number) if plan.scale == MINI else {}
    cells = [with_verdict(plan, cell, stored, result.expenses) for cell in result.cells]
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
