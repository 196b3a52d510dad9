"""Reads a finished line back from the store, as arrays of (prompts, seeds, values)."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from oracle_repro.errors import StoreError
from oracle_repro.experiments.definitions import NORM, OBJECTIVE_GAIN, SECONDS
from oracle_repro.experiments.plan import Line
from oracle_repro.experiments.store import Entry, Store, key_of
from oracle_repro.metrics.base import Metric, Rows


@dataclass(frozen=True)
class Readings:
    rows: dict[str, Rows]  # raw, by metric
    scales: dict[str, float]
    evaluations: dict[str, float]  # the mean for a sample
    peak_bytes: int
    origins: list[dict[str, str]]  # each distinct provenance of the latents


def must_read(store: Store, kind: str, key: str) -> Entry:
    if entry := store.read(kind, key):
        return entry
    raise StoreError(f"{store.path(kind, key)} was lost during the run; run again.")


def read_line(store: Store, line: Line, metrics: list[Metric]) -> Readings:
    values: dict[str, list[Any]] = {}
    scales: dict[str, float] = {}
    evaluations: Counter[str] = Counter()
    peak, origins = 0, []
    for sample in line.samples():
        record = must_read(store, "latents", sample.key).record
        for name in (OBJECTIVE_GAIN, NORM, SECONDS):
            values.setdefault(name, []).append(record[name])
        evaluations.update(record["evaluations"])
        peak = max(peak, record["peak_bytes"])
        if record["provenance"] not in origins:
            origins.append(record["provenance"])
        for metric in metrics:
            score = must_read(store, "scores", key_of(sample.score_fields(metric)))
            values.setdefault(metric.name, []).append(score.tensor.numpy().copy())
            scales[metric.name] = score.record["scale"]
    shape = (line.seeds, len(line.prompts), -1)
    rows = {
        name: np.array(v, dtype=float).reshape(shape).swapaxes(0, 1) for name, v in values.items()
    }
    means = {name: total / line.size for name, total in evaluations.items()}
    return Readings(rows, scales, means, peak, origins)
