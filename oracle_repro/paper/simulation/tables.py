"""Whole tables of made-up gains, judged as a run's are: from the first round, and after more."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import ndtri

from oracle_repro.engine.cells import Cell, Place
from oracle_repro.engine.names import OVERALL
from oracle_repro.engine.statistics import JACKKNIFE_GROUPS, Scores, errors_of, estimate
from oracle_repro.paper.decision import Decision
from oracle_repro.paper.definitions import FIRST_LOOK, LATER_LOOK, Table
from oracle_repro.paper.names import INCONCLUSIVE, NOT_REPRODUCED, PAPER, VERDICT
from oracle_repro.paper.rounds import Multiples, add_seeds
from oracle_repro.prompts.registry import PROMPT_SETS

# The standard deviation of one pair's gain, as we assume it. GenEval's is that of a verdict which
# changes in one pair of eight. FID has no pairs, and its figure gives 5,000 images an error of 0.5.
SPREADS = {"hpsv2": 0.8, "imagereward": 0.6, "aesthetics": 0.3, "clip": 5.0, OVERALL: 35, "fid": 35}
CLIP_SCALE = 250  # for which its spread is given
OF_THE_PROMPT = 0.05  # the share of that variance which all of a prompt's seeds have in common
FREEDOM = 5  # of Student's t, whose tails are heavier than the normal's
CATEGORIES = 6  # of GenEval


class Outcome(NamedTuple):
    first: str  # the verdict after the table's own seeds
    last: str  # and after the rounds
    multiple: float  # of those seeds, on average over the models
    covers: bool  # whether the first round's plain interval held the true share


@dataclass(frozen=True)
class World:
    """Oracle's true gains are `share` times those that a table prints."""

    table: Table
    share: float
    only: str | None = None  # "metric" or "model": just the one that weighs most has any gain
    spread: float = 1  # as a multiple of the assumed ones
    correlation: float = 0.3  # between two metrics' gains on one pair

    @cached_property
    def claims(self) -> dict[Place, float]:
        deciding = (x for x in self.table.claims(PAPER) if self.table.role(PAPER, x) == VERDICT)
        return {claim: self.table.in_paper(claim) or 0 for claim in deciding}

    def spread_of(self, metric: str) -> float:
        scale = self.table.protocols[PAPER].scales.get(metric, CLIP_SCALE) / CLIP_SCALE
        return self.spread * SPREADS[metric] * scale

    @cached_property
    def weights(self) -> dict[Place, float]:
        """Each claim's part in the table's share."""
        found = {
            claim: PROMPT_SETS[claim.prompts].size * (gain / self.spread_of(claim.metric)) ** 2
            for claim, gain in self.claims.items()
        }
        return {claim: weight / sum(found.values()) for claim, weight in found.items()}

    @cached_property
    def parts(self) -> dict[str, float]:
        """The weight of each metric or model, of which `only` takes one."""
        found: dict[str, float] = defaultdict(float)
        for claim, weight in self.weights.items() if self.only else ():
            found[getattr(claim, self.only or "")] += weight
        return found

    def share_in(self, claim: Place) -> float:
        if self.only and self.parts[getattr(claim, self.only)] < max(self.parts.values()):
            return 0
        return self.share


def mix(shared: Scores, own: Scores, share: float) -> Scores:
    """Of variance 1, of which `share` is the first's."""
    return np.asarray(math.sqrt(share) * shared + math.sqrt(1 - share) * own)


class Run:
    """One world's gains, of which more seeds are made up as the rounds ask for them."""

    def __init__(self, world: World, rng: Generator) -> None:
        self.world, self.rng, self.seeds = world, rng, world.table.protocols[PAPER].seeds
        self.groups: dict[tuple[str, str], list[Place]] = defaultdict(list)
        for claim in world.claims:
            self.groups[claim.model, claim.prompts].append(claim)
        # Each is (1 + metrics, prompts, seeds). The first is what the metrics have in common.
        self.of_prompts = {
            group: rng.normal(size=(1 + len(claims), PROMPT_SETS[group[1]].size, 1))
            for group, claims in self.groups.items()
        }
        self.draws = {group: x[..., :0] for group, x in self.of_prompts.items()}

    def noise(self, group: tuple[str, str], seeds: int) -> Scores:
        """As (metrics, prompts, seeds), with a variance of 1."""
        *shape, drawn = self.draws[group].shape
        size = (*shape, seeds - drawn)
        if self.groups[group][0].metric == OVERALL:  # `cell` cuts these at a normal's quantiles
            more = self.rng.normal(size=size)
        else:
            more = self.rng.standard_t(FREEDOM, size) * math.sqrt(1 - 2 / FREEDOM)
        self.draws[group] = np.concatenate([self.draws[group], more], axis=2)
        every = mix(self.of_prompts[group], self.draws[group], OF_THE_PROMPT)
        return mix(every[:1], every[1:], self.world.correlation)

    def cell(self, claim: Place, noise: Scores, look: float) -> Cell:
        world = self.world
        mean, spread = world.share_in(claim) * world.claims[claim], world.spread_of(claim.metric)
        gains, tail = mean + spread * noise, world.table.tail(PAPER, claim, look)
        parts, bounds, errors = [gains], None, None
        if claim.metric == OVERALL:  # each pair is helped, hurt or left as it was
            changed, share = (spread**2 + mean**2) / 100**2, mean / 100
            helped, hurt = (ndtri((changed + sign * share) / 2) for sign in (1, -1))
            gains = 100.0 * (-noise < helped) - 100.0 * (noise < hurt)
            parts, bounds = np.array_split(gains, CATEGORIES), (-100, 100)
        elif claim.metric == "fid":  # its interval comes from a few groups of prompts
            parts = [gains.reshape(JACKKNIFE_GROUPS, -1)]
        else:
            errors = errors_of(gains, np.arange(len(gains)))
        x = estimate(parts, bounds, tail)
        plain = x if errors is not None else estimate(parts, bounds)  # only these are pooled by it
        found = Cell(*claim, x.value, plain.interval, x.n, corrected=x.interval, errors=errors)
        return replace(found, seed_share=x.seed_share)

    def decision(self, multiples: Multiples) -> Decision:
        def look(models: Collection[str]) -> float:
            return LATER_LOOK if any(multiples[model] > 1 for model in models) else FIRST_LOOK

        gains = [
            (self.cell(claim, noise, look(group[:1])), self.world.claims[claim])
            for group, claims in self.groups.items()
            for claim, noise in zip(
                claims, self.noise(group, self.seeds * multiples[group[0]]), strict=True
            )
        ]
        return Decision(self.world.table, PAPER, gains, look)

    def outcome(self, most: int) -> Outcome:
        """The rounds stop at `most` times the table's seeds, on average over the models."""
        rounds = [(ones := {model: 1 for model, _ in self.groups}, self.decision(ones))]

        def measure(multiples: Multiples) -> Decision:
            rounds.append((multiples, self.decision(multiples)))
            return rounds[-1][1]

        add_seeds(first := rounds[0][1], measure, lambda x: fmean(x.values()) <= most)
        truth = sum(w * self.world.share_in(claim) for claim, w in self.world.weights.items())
        low, high = first.shares[0].cell.interval or (0, 0)
        multiples, last = rounds[-1]
        verdicts = self.allowed(first.verdict), self.allowed(last.verdict)
        return Outcome(*verdicts, fmean(multiples.values()), low <= truth <= high)

    def allowed(self, verdict: str) -> str:
        has_guess = bool(self.world.table.protocols[PAPER].guesses)
        return INCONCLUSIVE if has_guess and verdict == NOT_REPRODUCED else verdict


def simulate(world: World, runs: int, seed: int, most: int) -> list[Outcome]:
    rng = np.random.default_rng([seed, world.table.number])
    return [Run(world, rng).outcome(most) for _ in range(runs)]
