"""A study's numbers as text, for the tables in the docs."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from oracle_repro.engine.statistics import Estimate, estimate, within


def show(found: Estimate, digits: int = 1, sign: str = "+") -> str:
    value, *ends = (f"{x:{sign}.{digits}f}" for x in (found.value, *(found.interval or ())))
    return (value + (f" ({' to '.join(ends)})" if ends else "")).replace("-", "−")


def share(values: ArrayLike) -> str:
    """In per cent, from each prompt's yes or no, share or row of shares. NaN is left out."""
    each = 100 * np.asarray(values, dtype=float)
    if np.isnan(each).all():
        return "none"
    bounds = (0, 100) if np.asarray(values).dtype == bool else None
    return show(within(estimate([each.reshape(len(each), -1)], bounds), (0, 1), 100), 0, "")


def markdown(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
