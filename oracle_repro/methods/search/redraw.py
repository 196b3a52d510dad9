"""Ours: draft several seeds in a few long steps, and draw only the best of them again in full.

Where the sampler adds no noise, the seed alone fixes the image, so a rough draft can foretell it.
The drafts of one prompt are only ranked, so the scorer's level and scale for it do not matter.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from pydantic import Field
from torch import nn

from oracle_repro.errors import InputError, UnsupportedPipelineError
from oracle_repro.methods.job import Job, Outcome
from oracle_repro.methods.search.race import Race, step_at
from oracle_repro.methods.search.scored import ScoredSearch

T = TypeVar("T")

# These three were chosen on `shapes-tuning`.
LOOK_AT = 0.7  # the share of the sampler's way at which a draft ends; later steps add only detail
SHORTEST = 3  # steps of a draft
BREADTH = 0.8  # the number of drafts, over the square root of the steps that there are to spend


def longest(steps: int) -> int:
    """A draft of this length takes the sampler's own steps."""
    return step_at(LOOK_AT, steps) + 1


def stops(length: int, steps: int) -> list[int]:
    """The sampler's steps at which a draft calls the denoiser, spread evenly from the first."""
    return [round(i * (longest(steps) - 1) / (length - 1)) for i in range(length)]


def divide(spare: float, look: float, steps: int) -> tuple[int, int]:
    """The number of drafts and the steps of each. `spare` is what they may cost together and `look`
    what it costs to decode and score one, both in steps."""
    count = max(2, int(min(BREADTH * math.sqrt(spare), spare / (SHORTEST + 1 + look))))
    length = max(SHORTEST, min(int(spare / count - look), longest(steps)))
    return int(spare / (length + look)), length


def priced(job: Job, work: Callable[[], T]) -> tuple[T, int]:
    """Its result and its operations, which are not charged."""
    with job.meter.paused():
        before = job.meter.operations.count
        return work(), job.meter.operations.count - before


class Redraw(ScoredSearch):
    """Every image costs the same, which is at most `budget` runs."""

    id, effort, chooses = "redraw", "budget", True
    requires = ("steps",)

    budget: float = Field(default=1.4, ge=1, le=100)
    # Given together, these two replace the budget.
    drafts: int | None = Field(default=None, ge=2, le=1000)
    draft_steps: int | None = Field(default=None, ge=2, le=1000)

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        is_planned = self.drafts is not None
        if is_planned != (self.draft_steps is not None):
            raise InputError("Give redraw both drafts and draft_steps, or neither.")
        if is_planned and "budget" in self.model_fields_set:
            raise InputError("Give redraw either a budget, or drafts and draft_steps.")

    def refusal(self, job: Job) -> str | None:
        if longest(job.sampling.num_inference_steps) < SHORTEST:
            return "with so few sampling steps a draft saves nothing; use best-of-n"
        if job.model.adds_noise(job.sampling):
            return (
                "its sampler adds noise at each step, so a draft does not foretell the image; use "
                "seed-pruning, or a scheduler that is not ancestral"
            )
        return None

    def passes(self, steps: int, branches: int) -> float:
        if self.drafts and self.draft_steps:
            return self.drafts * self.draft_steps * branches
        return (self.budget - 1) * steps * branches

    def briefly(self) -> "Redraw":
        return self  # so that a check finds out whether the budget is enough

    @cached_property
    def _prices(self) -> WeakKeyDictionary[nn.Module, dict[Any, tuple[int, int, int]]]:
        return WeakKeyDictionary()

    def model_prices(self, job: Job) -> tuple[int, int, int]:
        """One sample's operations to encode its text, to take a step and to be decoded."""
        known = self._prices.setdefault(job.model.denoiser, {})
        if (key := job.unit) not in known:
            trajectory, text = priced(job, job.of_rows([0]).trajectory)
            step, decoding = (priced(job, f)[1] for f in (trajectory.branches, trajectory.preview))
            known[key] = text, step, decoding
        return known[key]

    def scorer_prices(self, job: Job) -> tuple[int, int]:
        """The operations to read the longest prompt, and then to score each of its drafts."""
        metric, prompt = self.metric(job), max(job.prompts, key=lambda prompt: len(prompt.text))
        pixels = job.initial.new_zeros(1, 3, job.sampling.height, job.sampling.width)
        score = partial(job.scorers.score, pixels, metric, [prompt])
        first, again = (priced(job, score)[1] for _ in range(2))
        metric.forget()
        return first - again, again

    def plan(self, job: Job) -> tuple[int, list[int]]:
        """The number of drafts, and their stops."""
        steps = len(job.model.scheduler_for(job.sampling).timesteps)
        if self.drafts and self.draft_steps:
            return self.drafts, stops(min(self.draft_steps, longest(steps)), steps)
        (text, step, decoding), (reading, scoring) = self.model_prices(job), self.scorer_prices(job)
        run, look = steps + (text + decoding) / step, (decoding + scoring) / step
        saved = 1 - reading / step  # the winner's first step is its draft's
        if (spare := (self.budget - 1) * run + saved) < (needed := 2 * (SHORTEST + look)):
            least = math.ceil(100 + 100 * (needed - saved) / run) / 100
            raise UnsupportedPipelineError(
                f"redraw cannot draft two seeds within {self.budget:g} runs, with this scorer and "
                f"{steps} sampling steps; give it a budget of {least:g} or more."
            )
        count, length = divide(spare, look, steps)
        return count, stops(length, steps)

    def run(self, job: Job) -> Outcome:
        count, way = self.plan(job)
        race = Race(job, count)
        scores = job.scorers.score(race.trajectory.preview(way[1:]), self.metric(job))
        race.keep(1, scores)
        outcome, plan = race.outcome(), {"drafts": count, "draft_steps": len(way)}
        traces = scores.view(count, -1).cummax(dim=0).values.T.tolist()
        return replace(outcome, traces=traces, details=[each | plan for each in outcome.details])
