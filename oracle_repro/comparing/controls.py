"""The rows that a referee would ask for beside a method.

A random turn by the same angle shows whether the method's direction matters. Best-of-n at the same
cost shows whether plain sampling would have done as well, and that the metric can see a gain.
"""

from typing import Any

from oracle_repro.comparing.rows import Entry
from oracle_repro.engine.experiment import Row
from oracle_repro.engine.gathering import optimised_by
from oracle_repro.engine.pilot import Tried
from oracle_repro.engine.plan import Arm
from oracle_repro.methods.gaussian import Gaussian
from oracle_repro.methods.random_rotation import RandomRotation
from oracle_repro.methods.search.best_of_n import BestOfN
from oracle_repro.methods.search.scored import can_rank
from oracle_repro.metrics.registry import METRICS
from oracle_repro.plugins.naming import write_call
from oracle_repro.plugins.ownership import is_built_in

LEAST_TURN = 1e-4  # in radians
SAME_TURN = 0.1  # rows whose angles differ by less than this share have one control
CONTROLS = (Gaussian, RandomRotation, BestOfN)  # which need none themselves


def control(kind: Any, label: str, settings: dict[str, Any]) -> Entry:
    shown = {name: getattr(value, "name", value) for name, value in settings.items()}
    row = Row(label=label, method=kind, settings=settings, models=[])
    return Entry(write_call(kind.id, shown), row, is_control=True)


def place_of(entry: Entry) -> tuple[int, float]:
    """In a table: after the user's rows come the turns, and then the searches, each by size."""
    own = entry.row.settings if entry.is_control else {}
    return ("n" in own) + bool(own), own.get("n", own.get("angle", 0))


def scorer_for(arm: Arm, tried: Tried) -> Any:
    """The method's own, or the model's usual one, or the last metric that can rank images."""
    kinds = METRICS | arm.plan.experiment.metric_classes
    own = [*tried.optimised, *sorted(optimised_by(arm))]
    names = [*own, arm.traits.scorer, *reversed(arm.metrics)]
    able = (kinds[name] for name in names if name in kinds and can_rank(kinds[name]))
    return next((kind.name if is_built_in(kind) else kind for kind in able), None)


class Controls:
    """Of one model. A row that the user asked for serves as a control where it is one."""

    def __init__(self, rows: list[tuple[Entry, Arm, Tried | None]]) -> None:
        self.added: dict[str, Entry] = {}
        self.taken = {arm.row for _, arm, _ in rows}
        self.turns: dict[str, float] = {}
        self.searches: list[tuple[Entry, BestOfN]] = []
        for entry, arm, tried in rows:
            if type(arm.method) is RandomRotation and tried:
                self.turns[arm.row] = tried.angle
            elif type(arm.method) is BestOfN:
                self.searches.append((entry, arm.method))
        self.of = {
            arm.row: list(filter(None, [self.turn(arm, tried), self.search(entry, arm, tried)]))
            for entry, arm, tried in rows
            if type(arm.method) not in CONTROLS and tried
        }

    def add(self, entry: Entry, arm: Arm) -> str:
        """It is set against the same row as the first method that it serves."""
        entry = entry.with_row(against=arm.plan.experiment.reference_of(arm.row))
        if entry.row.label in self.taken:
            entry = entry.with_row(label=f"{entry.row.label} (control)")
        return self.added.setdefault(entry.row.label, entry).row.label

    def turn(self, arm: Arm, tried: Tried) -> str | None:
        if arm.method.chooses or tried.angle < LEAST_TURN:
            return None
        for label, angle in self.turns.items():
            if abs(angle / tried.angle - 1) < SAME_TURN:
                return label
        angle = float(f"{tried.angle:.2g}")
        label = self.add(
            control(RandomRotation, f"Random turn of {angle:g}", {"angle": angle}), arm
        )
        self.turns[label] = angle
        return label

    def search(self, entry: Entry, arm: Arm, tried: Tried) -> str | None:
        if (scorer := scorer_for(arm, tried)) is None:
            return None
        n, name = max(2, round(tried.runs)), getattr(scorer, "name", scorer)
        for other, method in self.searches:
            is_alike = method.n == n or (entry.budget and other.budget == entry.budget)
            if is_alike and method.n > 1 and method.scorers[0].name == name:
                return other.row.label
        is_usual = scorer == arm.traits.scorer
        settings = {"n": n} | ({} if is_usual else {"scorer": scorer})
        label = f"Best of {n}" + ("" if is_usual else f" by {name}")
        return self.add(control(BestOfN, label, settings), arm)
