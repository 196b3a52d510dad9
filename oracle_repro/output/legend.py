"""What the names in a result mean."""

from dataclasses import asdict

from oracle_repro.engine.names import NORM, OVERALL, SECONDS
from oracle_repro.engine.store.files import Record
from oracle_repro.metrics.accuracy import Accuracy
from oracle_repro.metrics.registry import METRICS
from oracle_repro.output.pages import Grid, figure
from oracle_repro.paper.definitions import OBJECTIVE_GAIN, Table
from oracle_repro.paper.names import PAPER

LABELS = {name: metric.label for name, metric in METRICS.items()} | {
    "single_object": "Single object",
    "two_object": "Two objects",
    "counting": "Counting",
    "colors": "Colour",
    "position": "Position",
    "color_attr": "Colour attribution",
    OVERALL: "Overall",
    OBJECTIVE_GAIN: "Objective, % gain",
    NORM: "Noise RMS",
    SECONDS: "Seconds",
}


def printed_grid(table: Table) -> Grid:
    columns = list(dict.fromkeys(key[3] for key in table.printed))
    labels, rows = table.protocols[PAPER].rows, []
    for model, prompts, method in dict.fromkeys(key[:3] for key in table.printed):
        values = [table.printed.get((model, prompts, method, column)) for column in columns]
        forms = [".4f" if column in table.last_digit else ".2f" for column in columns]
        texts = [
            "" if v is None else figure(v, form) for v, form in zip(values, forms, strict=True)
        ]
        rows.append([model, prompts, labels[method].label, *texts])
    header = ["Model", "Prompts", "Method", *(LABELS[column] for column in columns)]
    return Grid(f"As printed in the paper; not measured here. {table.note}", header, rows, labels=3)


def legend_of(table: Table, scale: str) -> Record:
    """A run's note holds this, so that a report imports neither the metrics nor torch."""
    return {
        "labels": LABELS,
        "higher_is_better": {name: kind.higher_is_better for name, kind in METRICS.items()},
        "accuracies": [name for name, kind in METRICS.items() if issubclass(kind, Accuracy)],
        "rows": {name: row.label for name, row in table.protocols[scale].rows.items()},
        "printed": asdict(printed_grid(table)),
    }
