"""How well a scorer tells the miniature's right images from its wrong ones."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy import stats

from figures.study import PAIR, Study
from figures.text import share, show
from oracle_repro.engine.gathering import gather
from oracle_repro.engine.statistics import Scores, estimate
from oracle_repro.output.legend import LABELS
from oracle_repro.paper.names import GAUSSIAN
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.spec import CATEGORIES

SCORERS = ("siglip", "mini-clip")
HEADER = ["Scorer", "Within a prompt", "Across prompts", "Gain of best of 2"]
BY_CATEGORY = ["Category", "Prompts", *(LABELS[name] for name in SCORERS)]


def ranked_first(scores: Scores, chosen: Scores) -> float:
    """The chance that a chosen entry outscores another, with a tie as half: the area under the ROC
    curve. It is NaN unless there are both kinds."""
    some, others = scores[chosen == 1], scores[chosen == 0]
    if not (len(some) and len(others)):
        return np.nan
    return float(stats.mannwhitneyu(some, others).statistic) / (len(some) * len(others))


def gain_of_two(scores: Scores, right: Scores) -> Scores:
    """For each prompt: how much more often the better of two seeds is right than one seed is."""
    a, b = np.array(list(combinations(range(scores.shape[1]), 2))).T
    lead = np.sign(scores[:, a] - scores[:, b]) * (right[:, a] - right[:, b])
    return np.asarray(lead.mean(axis=1, keepdims=True) / 2)


def measure(study: Study, prompts: list[Prompt], seeds: int) -> dict[str, Scores]:
    """Each metric's scores of the images from Gaussian noise, as (prompts, seeds)."""
    result = study.run(prompts, {GAUSSIAN: PAIR[GAUSSIAN]}, ["judge", *SCORERS], seeds)
    return {name: values[..., 0] for name, values in gather(result.arms[0])[0].items()}


def within_prompts(found: dict[str, Scores], name: str) -> Scores:
    return np.array(list(map(ranked_first, found[name], found["judge"])))


def rows(found: dict[str, Scores], prompts: list[Prompt]) -> Iterator[list[str]]:
    tags = np.array([prompt.category for prompt in prompts])
    for name in SCORERS:
        gains = 100 * gain_of_two(found[name], found["judge"])
        yield [
            LABELS[name],
            share(within_prompts(found, name)),
            f"{100 * ranked_first(found[name].ravel(), found['judge'].ravel()):.0f}",
            show(estimate([gains[tags == tag] for tag in dict.fromkeys(tags)])),
        ]


def category_rows(founds: list[dict[str, Scores]], prompts: list[Prompt]) -> Iterator[list[str]]:
    """Over all the models. A prompt counts where it has both a right and a wrong image."""
    tags = np.array([prompt.category for prompt in prompts])
    each = [np.stack([within_prompts(found, name) for found in founds], 1) for name in SCORERS]
    for tag in CATEGORIES:
        count = int((~np.isnan(each[0][tags == tag])).any(axis=1).sum())
        yield [LABELS[tag], str(count), *(share(values[tags == tag]) for values in each)]
