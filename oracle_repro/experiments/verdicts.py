"""Compares a miniature table's cells with the stored run of that table."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from oracle_repro.experiments.cells import Cell
from oracle_repro.experiments.definitions import TABLES, Protocol

REPRODUCED = "reproduced"
NOT_REPRODUCED = "not reproduced"
INCONCLUSIVE = "inconclusive"
NOT_COMPARABLE = "not comparable"


def stored_path(number: int) -> Path:
    return TABLES / f"table{number}.mini.json"


def load_stored(number: int) -> dict[str, Any]:
    """The stored run's value and sample size for each claim."""
    path = stored_path(number)
    return json.loads(path.read_text(encoding="utf-8"))["claims"] if path.exists() else {}


def save_stored(number: int, cells: list[Cell], provenance: dict[str, str]) -> None:
    claims = {cell.key: {"value": round(cell.value, 4), "n": cell.n} for cell in cells}
    text = json.dumps({"provenance": provenance, "claims": claims}, indent=1)
    stored_path(number).write_text(text + "\n", encoding="utf-8")


def with_verdict(cell: Cell, stored: dict[str, Any], protocol: Protocol, partial: bool) -> Cell:
    """`partial` marks a run on other samples than the protocol's, for which no tolerance holds."""
    if cell.key not in stored:
        return replace(cell, verdict=NOT_COMPARABLE, reason="no run of this claim is stored")
    expected, n = stored[cell.key]["value"], stored[cell.key]["n"]
    tolerance = protocol.tolerances.get(cell.metric, protocol.tolerances["category"])
    if partial and cell.n < n:
        verdict, reason = INCONCLUSIVE, f"too few pairs: {cell.n} of the stored run's {n}"
    elif partial:
        verdict, reason = NOT_COMPARABLE, "the samples are not those of the stored run"
    elif abs(cell.value - expected) <= tolerance:
        verdict, reason = REPRODUCED, "within tolerance of the stored miniature run"
    else:
        verdict, reason = NOT_REPRODUCED, "outside the tolerance of the stored miniature run"
    return replace(cell, expected=expected, tolerance=tolerance, verdict=verdict, reason=reason)


def finding(gain: Cell) -> str:
    """What a gain's own interval says, whatever was stored."""
    low, high = gain.interval or (0, 0)
    return "gain" if low > 0 else "loss" if high < 0 else "unclear"
