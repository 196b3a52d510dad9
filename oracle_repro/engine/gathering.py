"""Reads a finished arm back from the store: its values as arrays, and what it cost."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from inspect import unwrap
from statistics import fmean

import numpy as np

from oracle_repro.engine.names import ANGLE, NORM, SECONDS
from oracle_repro.engine.order import Sample
from oracle_repro.engine.plan import Arm
from oracle_repro.engine.store.files import Record
from oracle_repro.engine.store.samples import Stored
from oracle_repro.engine.store.scores import Scored
from oracle_repro.methods.sphere import turns
from oracle_repro.metrics.base import Rows
from oracle_repro.models.noise import draw_noise


@dataclass(frozen=True)
class Expense:
    """What one of an arm's samples cost, on average. None is a figure that was never measured."""

    model: str
    prompts: str
    method: str
    runs: float | None  # these two are from the prompt to the final image
    total_seconds: float | None
    evaluations: dict[str, float]  # until the noise is ready
    peak_bytes: int  # of a batch
    provenance: list[dict[str, str]]
    # These count the arm's samples.
    unmoved: int = 0  # whose noise is the one that they started from
    widened: int = 0  # that failed, and were made again in a wider precision
    recomputed: int = 0  # whose activations were recomputed
    succeeded: int | None = None  # that met the method's own criterion, if it has one


def is_widened(arm: Arm, stored: Stored) -> bool:
    return bool(stored.record["provenance"]["dtype"] != arm.setup.dtype)


def angle_of(stored: Stored) -> float:
    """A record that lacks it gets it from the noise."""
    if ANGLE not in (record := stored.record):
        z = stored.noise()[None]
        (record[ANGLE],) = turns(draw_noise([record["seed"]], z.shape[1:])[0].to(z), z)
    return float(record[ANGLE])


def scored_samples(arm: Arm) -> Iterator[tuple[int, Sample, Stored, dict[str, Scored]]]:
    """Each sample that has an image: its place in the arm, and the scores that it has."""
    columns = {name: arm.scores(name) for name in (*arm.metrics, *arm.plan.gauges)}
    zeros = {name: Scored(np.zeros(1), 1) for name, x in arm.plan.gauges.items() if x.of_change}
    for place, sample in enumerate(arm.samples()):
        if stored := arm.shelf.samples.get(sample.name):
            found = {name: scores.get(stored.id) for name, scores in columns.items()}
            found |= {} if stored.record["moved"] else zeros
            yield place, sample, stored, {name: score for name, score in found.items() if score}


def gather(arm: Arm) -> tuple[dict[str, Rows], dict[str, float]]:
    """By source: raw values as (prompts, seeds, values), NaN where lost; and their scale."""
    rows: dict[str, Rows] = {}
    scales, count = {}, len(arm.prompts)
    for place, _, stored, scores in scored_samples(arm):
        values = {name: score.values for name, score in scores.items()}
        # A widened sample's time is that of another precision.
        for name in (NORM,) if is_widened(arm, stored) else (NORM, SECONDS):
            values[name] = np.array([stored.record[name]])
        if arm.plan.experiment.shows_angle:
            values[ANGLE] = np.array([angle_of(stored)])
        for name, value in values.items():
            if name not in rows:
                rows[name] = np.full((count, arm.seeds, value.size), np.nan)
                scales[name] = scores[name].scale if name in scores else 1
            rows[name][place % count, place // count] = value
    return rows, scales


def optimised_by(arm: Arm) -> set[str]:
    """The metrics that its method declares, that it called, or whose function its code names."""
    experiment = arm.plan.experiment
    called = {name for sample in arm.stored() for name in sample.record.get("optimised", ())}
    reached = recipe.reached if (recipe := experiment.rows[arm.row].recipe) else set()
    for name, kind in experiment.metric_classes.items():
        if getattr(unwrap(getattr(kind, "function", kind)), "__code__", None) in reached:
            called.add(name)
    return called | set(arm.method.optimised())


def timed_records(arm: Arm) -> list[Record]:
    """Of the samples behind its column of seconds."""
    timed = (x for x in arm.stored() if x.prompt.text in arm.timed and not is_widened(arm, x))
    return [sample.record for sample in timed]


def expense_of(arm: Arm) -> Expense:
    samples = arm.stored()
    records, evaluations = [sample.record for sample in samples], Counter[str]()
    for record in records:
        evaluations.update(record["evaluations"])
    # An audit measures the cost anew, where the stored figure is missing or out of date.
    audits = [(r["runs"] or 0, arm.shelf.samples.verdict(r["code"]) or {}) for r in records]
    runs = [audit.get("runs", stored * audit.get("factor", 1)) for stored, audit in audits]
    seconds = [s.record["total_seconds"] for s in samples if not is_widened(arm, s)]
    origins = {tuple(record["provenance"].items()): record["provenance"] for record in records}
    successes = [r["details"]["succeeded"] for r in records if "succeeded" in r["details"]]
    return Expense(
        *arm.name,
        runs=fmean(runs) if runs and all(runs) else None,
        total_seconds=fmean(seconds) if seconds and all(seconds) else None,
        evaluations={name: total / len(records) for name, total in evaluations.items()},
        peak_bytes=max((record["peak_bytes"] for record in records), default=0),
        provenance=list(origins.values()),
        unmoved=sum(not record["moved"] for record in records),
        widened=sum(is_widened(arm, sample) for sample in samples),
        recomputed=sum(record["recomputed"] for record in records),
        succeeded=sum(map(bool, successes)) if successes else None,
    )
