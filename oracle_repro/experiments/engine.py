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
from oracle_repro.prompts.registry import load_prompts

MOST_SEEDS = 1000

Progress = Callable[[Iterator[Pair], int, str], Iterable[Pair]]  # given their number and a name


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
    progress: Progress = lambda pairs, total, task: pairs,
) -> Result:
    """Measure a table at the scale "paper" or "mini", on its first `limit` prompts."""
    table = load_table(number)
    full = table.protocols[scale]
    if scale != "mini":
        raise InputError(f"This version cannot run Table {number} on {full.model}; pass --mini.")
    protocol = full
    if seeds is not None:
        protocol = replace(full, seeds=check_integer("seeds", seeds, 1, MOST_SEEDS))
    all_prompts = load_prompts(protocol.prompts)
    prompts = all_prompts[: None if limit is None else check_integer("limit", limit, 1, 10**9)]
    partial = protocol != full or prompts != all_prompts

    pipe = load_pipeline(protocol.model, device=device)
    pipe.set_progress_bar_config(disable=True)
    total = len(prompts) * protocol.seeds
    pairs = list(
        progress(run_pairs(pipe, protocol, table.methods, prompts), total, "Drawing pairs")
    )
    stored = load_stored(number)
    cells = make_cells(pairs, protocol, table.methods)
    cells = [with_verdict(cell, stored, protocol, partial) for cell in cells]
    return Result(table, scale, protocol, partial, pairs, cells, provenance(pipe))
