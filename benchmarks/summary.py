"""How a timing is written."""

from statistics import median


def summary(values: list[float], digits: int = 1) -> str:
    """The median and the range."""
    middle, low, high = (f"{of(values):.{digits}f}" for of in (median, min, max))
    return f"{middle} ({low} to {high})"
