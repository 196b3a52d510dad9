"""Keeps the values of metrics of a whole set. The jackknife of one row's FID can take minutes."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from oracle_repro.engine.plan import Plan
from oracle_repro.engine.statistics import Scores, leave_out
from oracle_repro.errors import StoreError
from oracle_repro.metrics.base import Metric, Rows
from oracle_repro.plugins.ownership import is_built_in

KIND = "summaries"


@dataclass(frozen=True)
class Summaries:
    plan: Plan
    get_ready: Callable[[], object] = lambda: None  # called before one is computed

    def jackknifed(self, metric: Metric, features: Sequence[Rows]) -> Scores:
        """Raw: on the whole set, and on that less each group. `features` are by prompt."""

        def compute() -> Scores:
            self.get_ready()
            return leave_out(lambda part: metric.summarise(part, ()), features)

        if not is_built_in(type(metric)):  # a user's own code may have changed
            return compute()
        scorer, code = self.plan.scorers[metric.name]
        digest = hashlib.sha256(str([x.shape for x in features]).encode())
        digest.update(np.concatenate(features).tobytes())
        fields = scorer | {"code": code, "features": digest.hexdigest()}
        if note := self.plan.store.note(KIND, fields):
            return np.array(note["values"])
        values = compute()
        with suppress(StoreError):  # it can be computed again
            self.plan.store.write_note(KIND, fields, {"values": values.tolist()})
        return values
