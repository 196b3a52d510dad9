"""A study's numbers as text, for the tables in the docs."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from oracle_repro.engine.statistics import Estimate, estimate


def show(found: Estimate, digits: int = 1, sign: str = "+") -> str:
    value, *ends = (f"{x:{sign}.{digits}f}" for x in (found.value, *(found.interval or ())))
    return (value + (f" ({' to '.join(ends)})" if ends else "")).replace("-", "−")


def share(values: ArrayLike) -> str:
    """In per cent, from one share or one row of shares for each prompt. A NaN is left out."""
    each = 100 * np.asarray(values, dtype=float)
    if np.isnan(each).all():
        return "none"
    return show(estimate([each.reshape(len(each), -1)], (0, 100)), 0, "")


def markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
