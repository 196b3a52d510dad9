"""The tables as data: each is one file in `tables/`, beside what they all share."""

import tomllib
from collections import Counter
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from oracle_repro.engine.cells import Place, places
from oracle_repro.engine.experiment import Experiment, Row, Setup
from oracle_repro.engine.names import GAIN, LEVEL, NORM, OVERALL, SECONDS
from oracle_repro.engine.statistics import TAIL
from oracle_repro.errors import InputError
from oracle_repro.methods.oracle.method import ObjectiveGain, Oracle
from oracle_repro.metrics.registry import METRICS
from oracle_repro.paper.names import (
    GAUSSIAN,
    MINI,
    ORACLE,
    OTHER,
    PAPER,
    SET_UP,
    TABLES,
    VERDICT,
    table_numbers,
)
from oracle_repro.prompts.prompt import Prompt

OBJECTIVE_GAIN = ObjectiveGain.name
ROUNDS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # each round's seeds, as a multiple of the table's
# The part of an interval's error rate that one look at the data may spend. Most tables are
# decided by the first round, so that gets half, and the later ones share the other half.
ONLY_LOOK, FIRST_LOOK, LATER_LOOK = 1.0, 0.5, 0.5 / (len(ROUNDS) - 1)

Rules = list[dict[str, Any]]  # each has a reason, and may name the kinds, methods and metrics


@dataclass(frozen=True)
class Tolerance:
    within: float
    reason: str


@dataclass(frozen=True)
class Protocol:
    """How a table is measured at one scale."""

    models: dict[str, Setup]
    prompts: list[str]
    rows: dict[str, Row]
    columns: dict[str, str]  # each column's metric; a column may be one category of it
    seeds: int
    batch_size: int
    tolerances: dict[str, Tolerance]  # by metric or column, or by "method column"
    scales: dict[str, float] = field(default_factory=dict)  # where not the metric's own
    not_comparable: Rules = field(default_factory=list)
    guesses: Rules = field(default_factory=list)  # of ours, which must not refute the paper
    stands_for: dict[str, str] = field(default_factory=dict)  # miniature names to the paper's

    @property
    def lead(self) -> str:
        """The column that sums a method up."""
        return OVERALL if OVERALL in self.columns else next(iter(self.columns))

    def experiment(self, prompts: dict[str, list[Prompt]], reading: str = "paper") -> Experiment:
        def in_reading(row: Row) -> Row:
            own = {"reading": reading} if isinstance(row.on(""), Oracle) else {}
            return row.model_copy(update={"settings": row.settings | own})

        metrics = [name for name in dict.fromkeys(self.columns.values()) if name in METRICS]
        return Experiment(
            models=self.models,
            prompts=prompts,
            rows={name: in_reading(row) for name, row in self.rows.items()},
            metrics=metrics,
            gauges=[ObjectiveGain()],
            categories={m: [c for c in self.columns if self.columns[c] == m] for m in metrics},
            scales=self.scales,
            focus=ORACLE if ORACLE in self.rows else None,
            seeds=self.seeds,
            batch_size=self.batch_size,
        )

    def places(self) -> list[Place]:
        return list(places(self.experiment({name: [] for name in self.prompts})))


@dataclass(frozen=True)
class Table:
    number: int
    title: str
    printed: dict[tuple[str, str, str, str], float]  # by model, prompts, method and column
    protocols: dict[str, Protocol]
    last_digit: dict[str, float]  # of the printed numbers, in columns where it is not 0.01
    note: str  # on the printed numbers

    def in_paper(self, claim: Place) -> float | None:
        """What the paper prints for a claim, or what follows from two of its numbers."""
        kind, model, prompts, method, metric = claim
        value = self.printed.get((model, prompts, method, metric))
        if kind == LEVEL or value is None:
            return value
        other = self.printed.get((model, prompts, GAUSSIAN if kind == GAIN else ORACLE, metric))
        if other is None:
            return None
        return round(value - other, 6) if kind == GAIN else value / other

    def claims(self, scale: str) -> list[Place]:
        """All that a whole run is checked for. A miniature's times are shown, but not checked."""
        claims = self.protocols[scale].places()
        if scale == MINI:
            return [claim for claim in claims if claim.metric != SECONDS]
        return [claim for claim in claims if self.in_paper(claim) is not None]

    def obstacle(self, claim: Place) -> str | None:
        """Why the paper's number is no target, whatever a run finds."""
        if reason := reason_from(self.protocols[PAPER].not_comparable, claim):
            return reason
        rounding = 1.5 * self.last_digit.get(claim.metric, 0.01)
        if claim.kind == GAIN and abs(self.in_paper(claim) or 0) <= rounding:
            return "the paper's change is within the rounding of its numbers"
        return None

    def role(self, scale: str, claim: Place) -> str:
        """Only Oracle's gains test the method. Its levels and Gaussian noise's test our set-up."""
        if claim.kind == LEVEL and claim.method in (GAUSSIAN, ORACLE):
            return SET_UP
        if (claim.kind, claim.method) != (GAIN, ORACLE):
            return OTHER
        lead = self.protocols[scale].lead
        # GenEval's categories are parts of its overall score, and no further evidence.
        if (scale == MINI or lead == OVERALL) and claim.metric != lead:
            return OTHER
        return VERDICT if scale == MINI or not self.obstacle(claim) else OTHER

    @cached_property
    def family_sizes(self) -> dict[str, Counter[str]]:
        """By scale, the claims of each role that a whole run judges. A part is held to the same
        standard, or running the parts one by one would escape the correction."""
        judged = {scale: self.claims(scale) for scale in self.protocols}
        judged[PAPER] = [claim for claim in judged[PAPER] if not self.obstacle(claim)]
        return {scale: Counter(self.role(scale, x) for x in own) for scale, own in judged.items()}

    def tail(self, scale: str, claim: Place, look: float) -> float:
        """Of a corrected interval. By Bonferroni's rule, the claims of one role share it."""
        return TAIL * look / max(1, self.family_sizes[scale][self.role(scale, claim)])

    def tail_of_shares(self, scale: str, look: float) -> float:
        """Likewise for the shares that can refute a table: its own, and each model's."""
        models = len(self.protocols[scale].models)
        return TAIL * look / (models + (models > 1 and scale == PAPER))

    @property
    def slack(self) -> float:
        """The share of the paper's gain that a reproduction may lack."""
        return self.protocols[PAPER].tolerances[GAIN].within


def reason_from(rules: Rules, claim: Place) -> str | None:
    for rule in rules:
        if all(value in rule.get(name, [value]) for name, value in claim._asdict().items()):
            return str(rule["reason"])
    return None


@cache
def miniature_target() -> float:
    """The paper's one gain in an accuracy, in points."""
    return load_table(4).in_paper(Place(GAIN, "sdxl", "geneval", ORACLE, OVERALL)) or 0


def read_file(name: str) -> dict[str, Any]:
    return tomllib.loads((TABLES / f"{name}.toml").read_text(encoding="utf-8"))


def with_shared(own: dict[str, Any], shared: dict[str, Any]) -> dict[str, Any]:
    """A shared tolerance or rule applies only if the table has its metric, on its usual scale."""
    metrics = {column.split(":")[0] for column in own["columns"]} - own.get("scales", {}).keys()
    tolerances = {k: v for k, v in shared["tolerances"].items() if k in metrics or k not in METRICS}
    rules = [rule for rule in shared.get("not_comparable", []) if metrics & set(rule["metric"])]
    merged = shared | own | {"rows": own.get("rows", {}) | shared.get("rows", {})}
    merged["tolerances"] = tolerances | own.get("tolerances", {})
    return merged | {"not_comparable": rules + own.get("not_comparable", [])}


def read_protocol(data: dict[str, Any], shared_rows: dict[str, Any]) -> Protocol:
    own_rows = data.pop("rows", {})
    rows = {
        name: Row(**{"method": name} | shared_rows.get(name, {}) | own_rows.get(name, {}))
        for name in shared_rows | own_rows
    }
    parts = [column.split(":") for column in [*data.pop("columns"), OBJECTIVE_GAIN, NORM, SECONDS]]
    return Protocol(
        models={name: Setup(**setup) for name, setup in data.pop("models").items()},
        rows=rows,
        columns={part[-1]: part[0] for part in parts},
        tolerances={name: Tolerance(**each) for name, each in data.pop("tolerances").items()},
        **data,
    )


def load_table(number: int) -> Table:
    if number not in table_numbers():
        available = ", ".join(map(str, table_numbers()))
        raise InputError(f"The paper has no Table {number}; choose from {available}.")
    data, shared = read_file(f"table{number}"), read_file("shared")
    printed = {
        (model, prompts, method, column): value
        for model, prompts, method, *values in data["printed"]["rows"]
        for column, value in zip(data["printed"]["columns"], values, strict=False)
    }
    protocols = {s: read_protocol(with_shared(data[s], shared[s]), data["rows"]) for s in shared}
    last_digit, note = data["printed"].get("last_digit", {}), data["printed"].get("note", "")
    return Table(number, data["title"], printed, protocols, last_digit, note)
