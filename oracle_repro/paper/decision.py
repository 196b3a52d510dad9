"""From Oracle's gains to a table's verdict. A run and the simulation both come through here."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from oracle_repro.engine.cells import Cell, Place
from oracle_repro.paper.definitions import ROUNDS, Table
from oracle_repro.paper.names import ALL, INCONCLUSIVE, NOT_REPRODUCED, ORACLE, REPRODUCED, SHARE
from oracle_repro.paper.rules import despite_losses, judge_gain
from oracle_repro.paper.share import Claimed, share_of


class Share(NamedTuple):
    """The share of the claimed gain in a table, in one of its models, or without one metric."""

    cell: Cell
    model: str | None
    without: str | None
    verdict: str
    reason: str

    def best_hope(self, multiple: int, slack: float) -> str:
        """Its verdict after the last round, if the paper is right, or else if it is as it seems."""
        cell, ends = self.cell, self.cell.corrected
        if ends is None:
            return INCONCLUSIVE
        # Prompts differ in their gains, and no number of seeds takes that out of the interval.
        by_seeds = 1 if cell.seed_share is None else cell.seed_share
        reach = (ends[1] - ends[0]) / 2 * math.sqrt(1 - by_seeds * (1 - multiple / ROUNDS[-1]))
        if cell.value + reach < 1 - slack:
            return NOT_REPRODUCED
        return REPRODUCED if reach < max(1, cell.value) else INCONCLUSIVE


@dataclass(frozen=True)
class Decision:
    """One large claim can carry a pooled figure. So every share must be reproduced, and a model or
    a single gain can refute the table by itself."""

    table: Table
    scale: str
    gains: list[Claimed]
    look: Callable[[Collection[str]], float]  # as `TablePlan.look`

    @cached_property
    def models(self) -> list[str]:
        return list(dict.fromkeys(cell.model for cell, _ in self.gains))

    def share(self, model: str | None = None, without: str | None = None) -> Share:
        gains = [x for x in self.gains if model in (None, x[0].model) and x[0].metric != without]
        place = Place(SHARE, model or ALL, ALL, ORACLE, f"{ALL} but {without}" if without else ALL)
        look = self.look([model] if model else self.models)
        cell = share_of(gains, place, self.table.tail_of_shares(self.scale, look))
        verdict, reason = despite_losses(judge_gain, cell, 1, self.table.slack)
        if without and verdict == NOT_REPRODUCED:  # the error rate has no room for these
            verdict = INCONCLUSIVE
        return Share(cell, model, without, verdict, reason)

    @cached_property
    def shares(self) -> list[Share]:
        """The whole table's comes first. A part that would only repeat it is left out."""
        metrics = list(dict.fromkeys(cell.metric for cell, _ in self.gains))
        return [
            self.share(),
            *(self.share(model=model) for model in self.models if self.models[1:]),
            *(self.share(without=metric) for metric in metrics if metrics[1:]),
        ]

    @cached_property
    def refuted(self) -> list[Cell]:
        """The gains that fall short by themselves."""
        slack = self.table.slack
        return [
            cell
            for cell, claim in self.gains
            if despite_losses(judge_gain, cell, claim, slack * abs(claim))[0] == NOT_REPRODUCED
        ]

    @cached_property
    def verdict(self) -> str:
        found = {share.verdict for share in self.shares}
        if self.refuted or NOT_REPRODUCED in found:
            return NOT_REPRODUCED
        return REPRODUCED if found == {REPRODUCED} else INCONCLUSIVE

    def of_model(self, model: str) -> "Decision":
        own = [gain for gain in self.gains if gain[0].model == model]
        return Decision(self.table, self.scale, own, self.look)
