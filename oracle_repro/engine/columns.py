"""One row's values in one column, and the estimates that follow from them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from oracle_repro.engine.names import GAIN, NORM, OVERALL, RATIO
from oracle_repro.engine.plan import Arm, seeds_for
from oracle_repro.engine.statistics import (
    TAIL,
    Estimate,
    Scores,
    Stratum,
    errors_of,
    estimate,
    jackknife,
    time_ratio,
)
from oracle_repro.engine.summaries import Summaries
from oracle_repro.metrics.accuracy import Accuracy
from oracle_repro.metrics.base import Metric, Rows

Mask = NDArray[np.bool_]  # one entry for each prompt


@dataclass(frozen=True)
class Measured:
    estimate: Estimate
    lost: int = 0
    extremes: tuple[Estimate, ...] = ()  # the lowest and highest that the lost samples allow
    errors: Scores | None = None  # each prompt's part in its error, if it is a plain mean


def shifted(found: Estimate, by: float) -> Estimate:
    interval = found.interval and (found.interval[0] + by, found.interval[1] + by)
    return replace(found, value=found.value + by, interval=interval)


@dataclass(frozen=True)
class Column:
    arm: Arm
    name: str
    source: str  # the metric of which it may be one category
    metric: Metric | None  # None for what is read off the noise
    rows: Rows  # (prompts, seeds, values), raw, and NaN where a sample was lost
    scale: float
    summaries: Summaries
    optimised: bool = False  # the method saw this metric, or a close relative

    def on(self, texts: frozenset[str]) -> "Column":
        """The same column, with only the prompts that have these texts."""
        if texts >= self.arm.texts:
            return self
        rows = self.rows[[prompt.text in texts for prompt in self.arm.prompts]]
        return replace(self, arm=replace(self.arm, texts=texts & self.arm.texts), rows=rows)

    def values(self, seeds: int) -> Scores:
        """As (prompts, seeds). A metric of one prompt's images has one value for all its seeds."""
        if not (self.metric and self.metric.per_prompt):
            return self.scale * self.rows[:, :seeds, 0]
        return self.scale * self.by_prompt[:, None]

    @cached_property
    def by_prompt(self) -> Scores:
        assert self.metric
        kept = (rows[~np.isnan(rows[:, 0])] for rows in self.rows)
        return np.array([self.metric.summarise(x, ()) if len(x) > 1 else np.nan for x in kept])

    def blindness(self) -> str | None:
        if not isinstance(self.metric, Accuracy):
            return None
        return self.metric.blindness(self.rows[~np.isnan(self.rows[..., 0])])

    def against(self, other: "Column | None", kind: str, tail: float = TAIL) -> Measured | None:
        """None where there is no sample, as in a category that has no prompts in this run."""
        # Where one row has further seeds, those have no partner.
        seeds = min(self.arm.seeds, (other or self).arm.seeds)
        if self.metric and not (self.metric.per_image or self.metric.per_prompt):
            return self.of_the_set(other, seeds, tail)
        own = self.values(seeds)
        base = other.values(seeds) if other else np.zeros_like(own)
        lost = np.isnan(own - base)[np.any(self.strata, axis=0)] if self.strata else np.ones(1)
        if lost.all():
            return None
        extremes: tuple[Estimate, ...] = ()
        if lost.any():
            # A lost sample is taken to lie among the scores that were seen, in either row.
            seen = np.stack([own, base]) if other else own
            low, high = float(np.nanmin(seen)), float(np.nanmax(seen))
            if isinstance(self.metric, Accuracy):
                low, high = 0, self.scale
            extremes = tuple(
                self.compare(np.nan_to_num(own, nan=a), np.nan_to_num(base, nan=b), kind, tail)
                for a, b in [(low, high), (high, low)]
            )
        is_mean = kind == GAIN and not isinstance(self.metric, Accuracy)
        errors = errors_of(own - base, self.copies) if is_mean else None
        return Measured(self.compare(own, base, kind, tail), int(lost.sum()), extremes, errors)

    @cached_property
    def strata(self) -> list[Mask]:
        """For each category that this column averages over, which prompts are in it."""
        if not isinstance(self.metric, Accuracy):
            return [np.full(len(self.arm.prompts), True)]
        every, found = np.arange(len(self.arm.prompts)), self.metric.categories(self.arm.prompts)
        category = self.name.removeprefix(f"{self.source}/")
        wanted = (tag for tag in found if category in (tag, OVERALL, self.source))
        return [np.isin(every, found[tag]) for tag in wanted]

    @cached_property
    def copies(self) -> NDArray[np.intp]:
        """One number for all the copies of a prompt, whatever order the prompts came in."""
        texts = [prompt.text for prompt in self.arm.prompts]
        distinct = {prompt.text: prompt for prompt in self.arm.prompts}
        order = np.argsort(np.argsort(seeds_for(list(distinct.values()), 0)))
        numbers = dict(zip(distinct, order, strict=True))
        return np.array([numbers[text] for text in texts])

    def compare(self, own: Scores, base: Scores, kind: str, tail: float) -> Estimate:
        if kind == RATIO:
            return time_ratio(Stratum.of(np.log(own / base), self.copies), tail)
        # Or float32's rounding would show as a change in the norm.
        values = (own - base).round(5) if self.name == NORM else own - base
        bounds = None
        if isinstance(self.metric, Accuracy):
            bounds = (-self.metric.scale if kind == GAIN else 0, self.metric.scale)
        strata = [Stratum.of(values[prompts], self.copies[prompts]) for prompts in self.strata]
        return estimate(strata, bounds, tail)

    def whole(self, seeds: int) -> Mask:
        """Which prompts have all their samples."""
        return np.asarray(~np.isnan(self.rows[:, :seeds, 0]).any(axis=1))

    def jackknifed(self, prompts: Mask, seeds: int) -> Scores:
        """A metric of the set, on these prompts and on these less each group of them."""
        if (key := (prompts.tobytes(), seeds)) not in self._jackknives and (metric := self.metric):
            rows, copies = self.rows[prompts, :seeds], self.copies[prompts]
            features = [np.concatenate(rows[copies == number]) for number in np.unique(copies)]
            self._jackknives[key] = self.scale * self.summaries.jackknifed(metric, features)
        return self._jackknives[key]

    @cached_property
    def _jackknives(self) -> dict[tuple[bytes, int], Scores]:
        return {}

    def of_the_set(self, other: "Column | None", seeds: int, tail: float) -> Measured | None:
        """Such a metric moves with the size of the set, so both rows keep the same prompts."""
        kept = np.logical_and(self.whole(seeds), (other or self).whole(seeds))
        if (count := int(kept.sum())) * seeds < 2:
            return None
        values = self.jackknifed(kept, seeds) - (other.jackknifed(kept, seeds) if other else 0)
        found = jackknife(values, len(np.unique(self.copies[kept])), count * seeds, tail)
        if not (lost := len(kept) - count):
            return Measured(found)
        # Each lost prompt is taken to matter as much as the group of prompts that matters most.
        reach = lost * float(np.abs(values - values[0]).max())
        return Measured(found, lost * seeds, (shifted(found, -reach), shifted(found, reach)))
