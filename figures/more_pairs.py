"""Figure 4: more pairs."""

from figures.pairs import Pairs, draw, pairs_of
from figures.study import Study

__all__ = ["draw", "measure"]


def measure(study: Study) -> Pairs:
    return pairs_of(
        study, "Figure 4. More prompts, without and with Oracle", study.setup.more_pairs
    )
