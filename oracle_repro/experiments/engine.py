"""Runs a table. The command line and pytest both come through here."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from oracle_repro.backbones.loading import load_pipeline
from oracle_repro.errors import InputError, check_integer
from oracle_repro.experiments.cells import Cell, make_cells
from oracle_repro.experiments.definitions import Protocol, Table, load_table
from oracle_repro.experiments.provenance import provenance
from oracle_repro.experiments.runner import Pair, run_pairs
from oracle_repro.experiments.verdicts import load_stored, with_verdict
from oracle_repro.metrics.registry import METRICS
from oracle_repro.prompts import PROMPT_SETS

MOST_SEEDS = 1000

Progress = Callable[[Iterator[Pair], int], Iterable[Pair]]  # wraps the pairs, given their number


@dataclass(frozen=True)
class Result:
    table: Table
    scale: str
    protocol: Protocol  # as it was run
    partial: bool  # run on other samples than the table's own
    pairs: list[Pair]
    cells: list[Cell]
    provenance: dict[str, str]


def run_table(
    number: int,
    scale: str,
    *,
    limit: int | None = None,
    seeds: int | None = None,
    device: str | None = None,
    progress: Progress = lambda pairs, total: pairs,
) -> Result:
    """Measure a table at the scale "paper" or "mini", on its first `limit` prompts."""
    table = load_table(number)
    full = table.protocols[scale]
    if full.prompts not in PROMPT_SETS or full.metric not in METRICS:
        raise InputError(
            f"Table {number} on {full.model} needs the {full.metric} metric and its prompts, which "
            "this version does not have; pass --mini for the miniature."
        )
    protocol = full
    if seeds is not None:
        protocol = replace(full, seeds=check_integer("seeds", seeds, 1, MOST_SEEDS))
    all_prompts = PROMPT_SETS[protocol.prompts]()
    prompts = all_prompts[: None if limit is None else check_integer("limit", limit, 1, 10**9)]
    partial = protocol != full or prompts != all_prompts

    pipe = load_pipeline(protocol.model, device=device)
    pipe.set_progress_bar_config(disable=True)
    total = len(prompts) * protocol.seeds
    pairs = list(progress(run_pairs(pipe, protocol, table.methods, prompts), total))
    stored = load_stored(number)
    cells = make_cells(pairs, protocol, table.methods)
    cells = [with_verdict(cell, stored, protocol, partial) for cell in cells]
    return Result(table, scale, protocol, partial, pairs, cells, provenance(pipe))
