"""What a comparison's plot shows: each row as a point of a series."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from oracle_repro.engine.store.files import Record
from oracle_repro.errors import InputError
from oracle_repro.output.compared.page import of_group
from oracle_repro.plugins.naming import parse_call, write_call

TURN, SEARCH = "random-rotation", "best-of-n"
ALL_TURNS = "Random turn"


class Point(NamedTuple):
    series: str
    x: Any  # None: it does not depend on the setting that is swept
    y: float
    ends: list[float]
    optimised: bool
    is_control: bool


def shows_gains(data: Record) -> bool:
    """Gains over different rows would not share a zero."""
    return bool(data["gains"]) and len(data["references"]) == 1


def without_effort(cost: Record) -> str:
    """A row's name, such as "best-of-n(n=2)", without the setting that only sets its cost."""
    try:
        name, settings = parse_call(cost["method"])
    except InputError:  # a name that the user chose is any text
        return str(cost["method"])
    return write_call(name, {k: v for k, v in settings.items() if k != cost.get("effort")})


def series_of(data: Record, cost: Record) -> str:
    """Against cost, rows that differ in their effort alone lie on one line."""
    if data["swept"]:
        return str(cost["method"])
    line = without_effort(cost)
    names = {x["method"] for x in data["costs"] if without_effort(x) == line}
    return line if len(names) > 1 else str(cost["method"])


def points_of(data: Record, group: Record, metric: str) -> Iterator[Point]:
    levels, gains = (
        {x["label"]: x for x in of_group(data[kind], group) if x["metric"] == metric}
        for kind in ("cells", "gains")
    )
    turned = [x for x in of_group(data["controls"], group) if x["control_method"] == TURN]
    for cost in of_group(data["costs"], group):
        if not (cell := levels.get(label := cost["label"])) or not cost["runs"]:
            continue
        y, ends = cell["value"], cell["interval"]
        if shows_gains(data):
            if label != data["gains"][0]["against"] and label not in gains:
                continue
            y, ends = (
                (gains[label]["value"], gains[label]["interval"]) if label in gains else (0, None)
            )
        places = [(series_of(data, cost), cost["sweep"] if data["swept"] else cost["runs"])]
        if cost["control"] and cost["id"] == TURN:
            own = [
                (f"Random turn, as far as {x['method']}", x["sweep"])
                for x in turned
                if x["against"] == label
            ]
            places = own if data["swept"] else [(ALL_TURNS, cost["runs"])]
        elif cost["control"] and cost["id"] == SEARCH:
            name = label if data["swept"] else " ".join(["Best of n", *label.split()[3:]])
            places = [(name, places[0][1])]
        for index, (series, x) in enumerate(places):
            if (series, x) not in places[:index]:
                yield Point(series, x, y, ends or [y, y], cell["optimised"], cost["control"])
