"""The tables as data: each is one file in `tables/`."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oracle_repro.errors import InputError

TABLES = Path(__file__).parent / "tables"

GAUSSIAN = "gaussian"
OVERALL = "overall"
OBJECTIVE_GAIN = "objective_gain"


@dataclass(frozen=True)
class Protocol:
    """How a table is measured at one scale."""

    model: str
    prompts: str
    metric: str
    seeds: int
    batch_size: int
    sampling: dict[str, Any]
    tolerances: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    number: int
    title: str
    methods: list[str]
    labels: dict[str, str]
    printed: dict[str, dict[str, float]]  # the paper's numbers, by method and then by metric
    protocols: dict[str, Protocol]  # by scale: "paper" and "mini"


def table_numbers() -> list[int]:
    return sorted(int(path.stem.removeprefix("table")) for path in TABLES.glob("table*.toml"))


def load_table(number: int) -> Table:
    if number not in table_numbers():
        available = ", ".join(map(str, table_numbers()))
        raise InputError(f"This version has no Table {number}; choose from {available}.")
    data = tomllib.loads((TABLES / f"table{number}.toml").read_text(encoding="utf-8"))
    protocols = {scale: Protocol(**values) for scale, values in data.pop("protocols").items()}
    return Table(number=number, protocols=protocols, **data)
