"""How often an image lacks one of its prompt's two subjects, with and without balancing."""

import numpy as np

from figures.study import PAIR, Study
from figures.suppression import subjects_shown
from figures.text import show
from oracle_repro.engine.experiment import Row
from oracle_repro.engine.statistics import Scores, estimate
from oracle_repro.paper.names import GAUSSIAN
from oracle_repro.prompts.prompt import Prompt

HEADER = ["Steps", "Gaussian", "Oracle", "Balanced", "Oracle − Gaussian", "Balanced − Oracle"]
STEPS = {"§5.1's": {}, "10 × 0.05": {"eta": 0.05, "steps": 10}}  # the second is §5.3's best
METHODS = ("oracle", "oracle-balanced")


def measure(study: Study, prompts: list[Prompt], seeds: int) -> dict[str, Scores]:
    """For each row, 100 where a subject is missing and else 0, as (prompts, seeds)."""
    rows = {GAUSSIAN: PAIR[GAUSSIAN]} | {
        f"{method} {label}": Row(label=method, method=method, settings=settings)
        for label, settings in STEPS.items()
        for method in METHODS
    }
    result = study.run(prompts, rows, [study.setup.detector], seeds)
    metric = result.plan.metric(study.setup.detector)
    shown = {n.row: np.array(subjects_shown(study, metric, n.stored())) for n in result.arms}
    return {row: np.where(n < 2, 100.0, 0).reshape(seeds, -1).T for row, n in shown.items()}


def rows(missing: dict[str, Scores]) -> list[list[str]]:
    table = []
    for label in STEPS:
        three = [missing[GAUSSIAN], *(missing[f"{method} {label}"] for method in METHODS)]
        changes = [show(estimate([change], (-100, 100))) for change in np.diff(three, axis=0)]
        table.append([label, *(f"{each.mean():.1f}" for each in three), *changes])
    return table
