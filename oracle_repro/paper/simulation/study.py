"""The cases that `oracle-repro simulate` runs, and how often each verdict comes in them."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from oracle_repro.paper.deciding import USUAL_HOURS
from oracle_repro.paper.definitions import Table, load_table
from oracle_repro.paper.names import NOT_REPRODUCED, ORACLE, PAPER, REPRODUCED, table_numbers
from oracle_repro.paper.rehearsal import dry_run
from oracle_repro.paper.selection import Options
from oracle_repro.paper.simulation.coverage import CASES, PROMPTS
from oracle_repro.paper.simulation.tables import World, simulate
from oracle_repro.progress import Progress

TRUE, HALF, AS_ASSUMED = "The paper's", "Half", "As assumed"
# Oracle's true gains, and the verdict that would then be wrong.
TRUTHS: dict[str, tuple[dict[str, Any], str]] = {
    TRUE: ({"share": 1}, NOT_REPRODUCED),
    HALF: ({"share": 0.5}, NOT_REPRODUCED),
    "None": ({"share": 0}, REPRODUCED),
    "In one metric": ({"share": 1, "only": "metric"}, REPRODUCED),
    "On one model": ({"share": 1, "only": "model"}, REPRODUCED),
}
CONDITIONS: dict[str, dict[str, Any]] = {
    AS_ASSUMED: {},
    "Twice the spread": {"spread": 2},
    "Correlated by 0.8": {"correlation": 0.8},
}
MAIN_TABLES = (1, 2, 3)


def most_seeds(table: Table) -> int:
    """The multiple of a table's seeds that the usual hours allow, by the forecast."""
    with TemporaryDirectory() as empty:
        _, ahead = dry_run(table, PAPER, Options(methods=[ORACLE], store=Path(empty)))
    return max(1, int(3600 * USUAL_HOURS / ahead.seconds))


def worlds() -> Iterator[tuple[World, str, str, int]]:
    """A case is left out where the table has only one metric or model, and would repeat another.
    Half the gain, which takes the most rounds, is only run as assumed."""
    for table in map(load_table, table_numbers()):
        most = most_seeds(table)
        for truth, condition in product(TRUTHS, CONDITIONS):
            world = World(table, **TRUTHS[truth][0], **CONDITIONS[condition])
            is_alike = world.correlation != World.correlation and len(world.claims) == 1
            is_long = truth == HALF and condition != AS_ASSUMED
            if not (len(world.parts) == 1 or is_alike or is_long):
                yield world, truth, condition, most


def verdict_rates(runs: int, seed: int, progress: Progress) -> Iterator[dict[str, Any]]:
    for world, truth, condition, most in progress(cases := list(worlds()), len(cases), "Verdicts"):
        found = simulate(world, runs, seed, most)
        yield {
            "table": world.table.number,
            "gains": truth,
            "scores": condition,
            "reproduced_at_once": fmean(x.first == REPRODUCED for x in found),
            "refuted_at_once": fmean(x.first == NOT_REPRODUCED for x in found),
            "reproduced": fmean(x.last == REPRODUCED for x in found),
            "refuted": fmean(x.last == NOT_REPRODUCED for x in found),
            "wrong": fmean(x.last == TRUTHS[truth][1] for x in found),
            "covered": fmean(x.covers for x in found),
            "seeds": fmean(x.multiple for x in found),
        }


def coverages(runs: int, seed: int, progress: Progress) -> Iterator[dict[str, Any]]:
    rng = np.random.default_rng(seed)
    for name, case in progress(CASES.items(), len(CASES), "Intervals"):
        for count in PROMPTS:
            yield {"scores": name, "prompts": count, "covered": case.coverage(rng, count, runs)}


def study(runs: int, seed: int, progress: Progress) -> dict[str, Any]:
    """Every rate is a share of the runs, from 0 to 1."""
    verdicts = list(verdict_rates(runs, seed, progress))
    usual = (x for x in verdicts if (x["gains"], x["scores"]) == (TRUE, AS_ASSUMED))
    return {
        "runs": runs,
        "seed": seed,
        "power": {
            str(x["table"]): x["reproduced_at_once"] for x in usual if x["table"] in MAIN_TABLES
        },
        "verdicts": verdicts,
        "interval_runs": 10 * runs,
        "intervals": list(coverages(10 * runs, seed, progress)),
    }
