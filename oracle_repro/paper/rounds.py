"""`--decide`: which models and prompt sets get more seeds, and when to stop.

It looks at the data after each round. So that stopping early cannot favour a verdict, every
interval is widened as for that many further claims, however few rounds are made.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from oracle_repro.engine.cells import Cell
from oracle_repro.paper.definitions import ROUNDS, Table
from oracle_repro.paper.names import INCONCLUSIVE, NOT_REPRODUCED, REPRODUCED
from oracle_repro.paper.rules import despite_losses, is_by_image, judge_gain, judge_group

FIRST_TO_GIVE_UP = 4  # with fewer seeds, their share of the variance is too uncertain

Group = tuple[str, str]  # a model and a prompt set
NO_HELP, MOST_SEEDS, NO_TIME = (
    "more seeds cannot help",
    "it has the most seeds",
    "the time is spent",
)
SETTLED = "another part has decided the table"


class Question(NamedTuple):
    """Is one of Oracle's gains as large as `target`?"""

    cell: Cell
    target: float
    tolerance: float

    @classmethod
    def about(cls, table: Table, cell: Cell, target: float) -> "Question":
        return cls(cell, target, table.slack * abs(target))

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


Multiples = dict[Group, int]
Asked = dict[Group, list[Question]]


def why_stop(questions: list[Question], multiple: int) -> str | None:
    """For one group, which has `multiple` times the table's seeds: its verdict once it has one,
    or why it gets no more seeds. None if it does get more."""
    if (verdict := judge_group([question.answer for question in questions])) != INCONCLUSIVE:
        return verdict
    if not all(is_by_image(question.cell) for question in questions):
        return NO_HELP  # a metric of the set is compared only at the paper's number of images
    if multiple == ROUNDS[-1]:
        return MOST_SEEDS
    hopes = [question.best_hope(multiple) for question in questions]
    return NO_HELP if multiple >= FIRST_TO_GIVE_UP and judge_group(hopes) == INCONCLUSIVE else None


def add_seeds(
    asked: Asked,
    measure: Callable[[Multiples, list[Group]], Asked],
    fits: Callable[[Multiples, Group], bool] = lambda multiples, group: True,
    is_one_verdict: bool = True,
) -> tuple[Multiples, dict[Group, str]]:
    """From the first round's questions to each group's last multiple, and why it stopped there.

    `measure` gets the multiples and the groups whose multiple has grown, and `fits` says whether
    there is time to grow one. With `is_one_verdict`, a group that falls short ends all the rounds.
    """
    multiples = dict.fromkeys(asked, ROUNDS[0])
    stops: dict[Group, str] = {}
    while True:
        for group in (group for group in multiples if group not in stops):
            if reason := why_stop(asked[group], multiples[group]):
                stops[group] = reason
        if is_one_verdict and NOT_REPRODUCED in stops.values():
            stops = dict.fromkeys(multiples, SETTLED) | stops
        for group in (group for group in multiples if group not in stops):
            more = multiples | {group: ROUNDS[ROUNDS.index(multiples[group]) + 1]}
            if fits(more, group):
                multiples = more
            else:
                stops[group] = NO_TIME
        if not (growing := [group for group in multiples if group not in stops]):
            return multiples, {group: stops[group] for group in multiples}
        asked = measure(multiples, growing)
