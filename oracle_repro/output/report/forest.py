"""A forest plot of a run's gains: each is a point with its interval, on a line through zero."""

from collections.abc import Iterator

from oracle_repro.engine.names import GAIN
from oracle_repro.engine.store.files import Record
from oracle_repro.output.pages import figure, span
from oracle_repro.paper.names import PAPER, VERDICT


def forest(run: Record) -> Iterator[Record]:
    """One panel for each metric, since each has its own scale. Places are in per cent."""
    legend = run["legend"]
    gains = [cell for cell in run["cells"] if cell["kind"] == GAIN]
    shown = [c for c in gains if c["metric"] == run["lead"] or c.get("role") == VERDICT]
    is_judged = run["key"]["scale"] == PAPER and any(c.get("role") == VERDICT for c in gains)
    for metric in dict.fromkeys(cell["metric"] for cell in shown):
        cells = [cell for cell in shown if cell["metric"] == metric]
        papers = [cell["expected"] if run["key"]["scale"] == PAPER else None for cell in cells]
        intervals = [cell["corrected" if is_judged else "interval"] for cell in cells]
        ends = [x or [cell["value"]] * 2 for x, cell in zip(intervals, cells, strict=True)]
        every = [0, *(x for pair in ends for x in pair), *filter(None, papers)]
        low, width = min(every), max(every) - min(every) or 1
        places = {
            x: round(4 + 92 * (x - low) / width, 2) for x in [*every, *(c["value"] for c in cells)]
        }
        form = "+.4f" if width < 0.1 else "+.2f" if width < 10 else "+.1f"
        is_one_group = len({(cell["model"], cell["prompts"]) for cell in cells}) == 1
        rows = [
            {
                "name": legend["rows"][cell["method"]] + "†" * cell["optimised"],
                "where": "" if is_one_group else f"{cell['model']}, {cell['prompts']}",
                "text": f"{figure(cell['value'], form)} ({span(interval, form)})",
                "at": places[cell["value"]],
                "ends": [places[end] for end in pair],
                "paper": places[paper] if paper else None,
                "is_clear": bool(interval) and pair[0] * pair[1] > 0,
            }
            for cell, interval, pair, paper in zip(cells, intervals, ends, papers, strict=True)
        ]
        is_distance = legend["higher_is_better"].get(metric) is False
        name = legend["labels"].get(metric, metric) + ", where lower is better" * is_distance
        yield {"metric": name, "zero": places[0], "rows": rows}
