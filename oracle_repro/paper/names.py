"""The tables' numbers, and the words by which their rows, scales and verdicts are known."""

from pathlib import Path

TABLES = Path(__file__).parent / "tables"

GAUSSIAN, ORACLE = "gaussian", "oracle"
PAPER, MINI = "paper", "mini"
VERDICT, SET_UP, OTHER = "verdict", "set-up", "other"  # what a cell bears on
SHARE, ALL = "share", "all"  # the kind of a pooled cell, and what it pools over

REPRODUCED, NOT_REPRODUCED = "reproduced", "not reproduced"  # of the paper's gains and ratios
IN_PART = "reproduced in part"  # but some of Oracle's gains were left out, or could not be judged
MATCHES, REPEATS, DIFFERS = "matches", "repeats", "differs"  # of its levels, and of a miniature
INCONCLUSIVE, NOT_COMPARABLE, NOT_RUN = "inconclusive", "not comparable", "not run"


def table_numbers() -> list[int]:
    return sorted(int(path.stem.removeprefix("table")) for path in TABLES.glob("table*.toml"))
