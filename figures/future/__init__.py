"""The adaptive schedule and the balanced objective, measured on the miniatures."""

from oracle_repro.engine.statistics import Estimate


def show(found: Estimate, digits: int = 1) -> str:
    ends = " to ".join(f"{end:+.{digits}f}" for end in found.interval or ())
    return (f"{found.value:+.{digits}f}" + (f" ({ends})" if ends else "")).replace("-", "−")
