"""Which models get more seeds while a table is undecided, and when that stops."""

from collections.abc import Callable

from oracle_repro.paper.decision import Decision
from oracle_repro.paper.definitions import ROUNDS
from oracle_repro.paper.names import INCONCLUSIVE, MINI, NOT_REPRODUCED, REPRODUCED
from oracle_repro.paper.rules import is_by_image

FIRST_TO_GIVE_UP = 4  # with fewer seeds, their share of the variance is too uncertain

NO_HELP = "more seeds cannot help"
MOST_SEEDS = "it has the most seeds"
NO_TIME = "the time is spent"
SETTLED = "another part has decided the table"

Multiples = dict[str, int]  # of the table's seeds, by model


def why_stop(decision: Decision, model: str, multiple: int) -> str | None:
    """A model's verdict once it has one, or why it gets no more seeds. None if it does get more."""
    if decision.scale == MINI:  # each miniature is a question of its own
        decision = decision.of_model(model)
    own = [share for share in decision.shares if share.model in (None, model)]
    if decision.verdict == NOT_REPRODUCED:
        verdict = next((share for share in own if share.model), own[0]).verdict
        is_refuted = any(cell.model == model for cell in decision.refuted)
        return NOT_REPRODUCED if is_refuted else SETTLED if verdict == INCONCLUSIVE else verdict
    if not (undecided := [share for share in own if share.verdict == INCONCLUSIVE]):
        return REPRODUCED
    if not all(is_by_image(cell) for cell, _ in decision.gains):
        return NO_HELP  # a metric of the set is compared only at the paper's number of images
    if not FIRST_TO_GIVE_UP <= multiple < ROUNDS[-1]:
        return None
    hopes = {share.best_hope(multiple, decision.table.slack) for share in undecided}
    return NO_HELP if hopes == {INCONCLUSIVE} else None


def add_seeds(
    decision: Decision, measure: Callable[[Multiples], Decision], fits: Callable[[Multiples], bool]
) -> dict[str, str]:
    """Goes on from the first round's decision, and returns why each model got no more seeds.

    `measure` runs a round, and `fits` says whether there is time for it.
    """
    multiples, later = dict.fromkeys(decision.models, ROUNDS[0]), iter(ROUNDS[1:])
    while True:
        stops = {model: why_stop(decision, model, n) for model, n in multiples.items()}
        growing, multiple = [model for model in stops if not stops[model]], next(later, 0)
        multiples = multiples | dict.fromkeys(growing, multiple)
        if not (growing and multiple and fits(multiples)):
            otherwise = NO_TIME if multiple else MOST_SEEDS
            return {model: stop or otherwise for model, stop in stops.items()}
        decision = measure(multiples)
