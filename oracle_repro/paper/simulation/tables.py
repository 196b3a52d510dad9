"""Whole tables of made-up gains, judged as a run's are: once, or in the rounds of `--decide`."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from oracle_repro.engine.cells import Cell, Place
from oracle_repro.engine.statistics import Scores, estimate
from oracle_repro.paper.definitions import ROUNDS, Table
from oracle_repro.paper.names import PAPER, REPRODUCED, VERDICT
from oracle_repro.paper.rounds import Group, Question, add_seeds
from oracle_repro.paper.rules import judge_group, judge_table
from oracle_repro.prompts.registry import PROMPT_SETS

# The standard deviation of one pair's gain, as we assume it.
SPREADS = {"hpsv2": 0.8, "imagereward": 0.6, "aesthetics": 0.3, "clip": 5.0}
OF_THE_PROMPT = 0.05  # the share of that variance which all of a prompt's seeds have in common
OF_ALL_METRICS = 0.3  # the correlation between two metrics' gains on one pair
FREEDOM = 5  # of Student's t, whose tails are heavier than the normal's

Gains = dict[Place, Scores]


class Outcome(NamedTuple):
    verdict: str
    any_reproduced: bool  # of the single gains
    images: int


@dataclass(frozen=True)
class World:
    """Oracle's true gains are `share` times those that a table prints."""

    table: Table
    share: float

    @property
    def groups(self) -> dict[Group, list[Place]]:
        found = defaultdict(list)
        for claim in self.table.claims(PAPER):
            if self.table.role(PAPER, claim) == VERDICT:
                found[claim.model, claim.prompts].append(claim)
        return found


class Run:
    """One world's gains for every seed that could be drawn."""

    def __init__(self, world: World, groups: dict[Group, list[Place]], rng: Generator) -> None:
        self.table, self.groups, self.gains = world.table, groups, Gains()
        for (_, prompts), claims in groups.items():
            size = (len(claims) + 1, PROMPT_SETS[prompts].size)
            noise = rng.standard_t(FREEDOM, (*size, ROUNDS[-1])) * np.sqrt(1 - 2 / FREEDOM)
            shared, *own = mix(rng.normal(size=(*size, 1)), noise, OF_THE_PROMPT)
            for claim, each in zip(claims, own, strict=True):
                mean = world.share * (self.table.in_paper(claim) or 0)
                self.gains[claim] = mean + SPREADS[claim.metric] * mix(shared, each, OF_ALL_METRICS)

    def questions(self, group: Group, seeds: int, in_rounds: bool) -> list[Question]:
        found = []
        for claim in self.groups[group]:
            tail = self.table.tails(PAPER, claim, in_rounds)[1]
            x, target = (
                estimate([self.gains[claim][:, :seeds]], tail=tail),
                self.table.in_paper(claim),
            )
            cell = Cell(*claim, x.value, None, x.n, corrected=x.interval, seed_share=x.seed_share)
            found.append(Question.about(self.table, cell, target or 0))
        return found

    def outcome(self, seeds: dict[Group, int], asked: Iterable[list[Question]]) -> Outcome:
        answers = [[question.answer for question in questions] for questions in asked]
        images = sum(2 * count * PROMPT_SETS[prompts].size for (_, prompts), count in seeds.items())
        any_reproduced = any(REPRODUCED in each for each in answers)
        return Outcome(judge_table(list(map(judge_group, answers))), any_reproduced, images)

    def fixed(self, seeds: int) -> Outcome:
        asked = (self.questions(group, seeds, False) for group in self.groups)
        return self.outcome(dict.fromkeys(self.groups, seeds), asked)

    def decided(self) -> Outcome:
        asked: dict[Group, list[Question]] = {}

        def measure(seeds: dict[Group, int], changed: list[Group]) -> dict[Group, list[Question]]:
            asked.update({group: self.questions(group, seeds[group], True) for group in changed})
            return asked

        first = measure(dict.fromkeys(self.groups, ROUNDS[0]), list(self.groups))
        return self.outcome(add_seeds(first, measure)[0], asked.values())


def mix(shared: Scores, own: Scores, share: float) -> Scores:
    """Of variance 1, of which `share` is the first's."""
    return np.asarray(np.sqrt(share) * shared + np.sqrt(1 - share) * own)


def simulate(world: World, runs: int, seed: int, plan: int | None) -> list[Outcome]:
    """`plan` is a fixed number of seeds, or None for rounds. Each plan sees the same runs."""
    groups, rng = world.groups, np.random.default_rng([seed, world.table.number])
    each = (Run(world, groups, rng) for _ in range(runs))
    return [run.decided() if plan is None else run.fixed(plan) for run in each]


def fixed_images(
    world: World, runs: int, seed: int, verdict: str, counts: list[float]
) -> list[int]:
    """For each count, the images of the smallest fixed plan that reaches the verdict so often. If
    none does, those of the largest."""
    outcomes, plans = cache(partial(simulate, world, runs, seed)), range(1, ROUNDS[-1] + 1)

    def hits(seeds: int) -> int:
        return sum(each.verdict == verdict for each in outcomes(seeds))

    places = (bisect_left(plans, count, hi=len(plans) - 1, key=hits) for count in counts)
    return [outcomes(plans[place])[0].images for place in places]
