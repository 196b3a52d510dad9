"""What a plan still needs: which samples and scores, and for those which networks."""

from collections import Counter
from dataclasses import dataclass, field

from oracle_repro.engine.plan import Arm, Plan
from oracle_repro.metrics.frechet import Frechet


@dataclass(frozen=True)
class Gaps:
    """What the store lacks of one arm. What awaits an audit is counted as if it will pass."""

    arm: Arm
    images: int
    scores: Counter[str]  # by metric or gauge
    # The editions that await an audit, likewise; under None, those of the samples.
    audits: Counter[str | None] = field(default_factory=Counter)

    @property
    def draws(self) -> bool:
        return bool(self.images or self.audits[None])

    def runs(self, name: str) -> bool:
        """Whether a metric or a gauge may have work to do."""
        return bool(self.draws or self.scores[name] or self.audits[name])

    @property
    def needs_model(self) -> bool:
        return self.draws or any(map(self.runs, self.arm.plan.gauges))

    @property
    def has_work(self) -> bool:
        return self.needs_model or any(map(self.runs, self.arm.metrics))

    @property
    def metrics(self) -> list[str]:
        """Those to load. A distance needs its reference even when every image is scored."""
        kinds = self.arm.plan.experiment.metric_classes
        return [n for n in self.arm.metrics if self.runs(n) or issubclass(kinds[n], Frechet)]


def whole_gaps(plan: Plan) -> list[Gaps]:
    """Those of an empty store."""
    return [Gaps(arm, arm.size, Counter({n: arm.due(n) for n in arm.metrics})) for arm in plan.arms]


def gaps_of(arm: Arm) -> Gaps:
    gaps = Gaps(arm, arm.size - len(found := arm.stored(hopeful=True)), Counter())
    gaps.audits.update(None for _ in arm.shelf.samples.doubts(s.name for s in arm.samples()))
    for name in (*arm.metrics, *arm.plan.gauges):
        unscored = arm.unscored(name, found)
        gaps.audits.update(name for _ in arm.scores(name).doubts(s.id for s in unscored))
        lacking = arm.unscored(name, unscored, hopeful=True)
        gaps.scores[name] = min(gaps.images + len(lacking), arm.due(name))
        if lacking:  # a log keeps its damage for good, so it is named only while that matters
            arm.plan.store.damaged |= arm.shelf.logs.damaged
    return gaps


def find_gaps(plan: Plan) -> list[Gaps]:
    return [gaps_of(arm) for arm in plan.arms]
