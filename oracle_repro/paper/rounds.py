"""`--decide`: which models and prompt sets get more seeds, and when to stop.

It looks at the data after each round. So that stopping early cannot favour a verdict, every
interval is widened as for that many further claims, however few rounds are made.
"""

import math
from typing import NamedTuple

from oracle_repro.engine.cells import Cell
from oracle_repro.paper.rules import (
    INCONCLUSIVE,
    NOT_REPRODUCED,
    REPRODUCED,
    despite_losses,
    judge_gain,
    judge_group,
)

ROUNDS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # each one's seeds, as a multiple of the table's own
FIRST_TO_GIVE_UP = 4  # with fewer seeds, their share of the variance is too uncertain

Group = tuple[str, str]  # a model and a prompt set
NO_HELP, MOST_SEEDS, NO_TIME = (
    "more seeds cannot help",
    "it has the most seeds",
    "the time is spent",
)


class Question(NamedTuple):
    """Is one of Oracle's gains as large as `target`?"""

    cell: Cell
    target: float
    tolerance: float

    @property
    def answer(self) -> str:
        return despite_losses(judge_gain, *self)[0]

    def best_hope(self, multiple: int) -> str:
        """Its answer after the last round, if the gain is the target, or else what it now seems."""
        cell, ends = self.cell, self.cell.corrected
        if self.answer != INCONCLUSIVE or ends is None:
            return self.answer
        # Prompts differ in their gains, and no number of seeds takes that out of the interval.
        share = 1 if cell.seed_share is None else cell.seed_share
        reach = (ends[1] - ends[0]) / 2 * math.sqrt(1 - share * (1 - multiple / ROUNDS[-1]))
        value = math.copysign(1, self.target) * cell.value
        if value + reach < abs(self.target) - self.tolerance:
            return NOT_REPRODUCED
        return REPRODUCED if reach < max(abs(self.target), value) else INCONCLUSIVE


def why_stop(questions: list[Question], multiple: int) -> str | None:
    """For one group, which has `multiple` times the table's seeds: its verdict once it has one,
    or why it gets no more seeds. None if it does get more."""
    if (verdict := judge_group([question.answer for question in questions])) != INCONCLUSIVE:
        return verdict
    if multiple == ROUNDS[-1]:
        return MOST_SEEDS
    hopes = [question.best_hope(multiple) for question in questions]
    return NO_HELP if multiple >= FIRST_TO_GIVE_UP and judge_group(hopes) == INCONCLUSIVE else None


def following(multiple: int) -> int:
    return ROUNDS[ROUNDS.index(multiple) + 1]
