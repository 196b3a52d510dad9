"""What `compare` returns."""

import io
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from oracle_repro.engine.store.files import Record
from oracle_repro.output import formats
from oracle_repro.output.compared.page import answer, comparison_page
from oracle_repro.output.data import Records, as_csv, records_grid
from oracle_repro.output.latex import latex

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_SHOWN = 60


class RecordList(list[dict[str, Any]]):
    """A list of dictionaries, which a notebook shows as a table."""

    def _repr_html_(self) -> str:
        if not self:
            return "No records"
        hidden = [
            name for record in self[:1] for name, x in record.items() if type(x) in (dict, list)
        ]
        title = f"{len(self):,} records" + f"; the first {MOST_SHOWN}" * (len(self) > MOST_SHOWN)
        return formats.html([records_grid(title, self[:MOST_SHOWN], hidden, labels=4)])


def flat_records(data: Record) -> Records:
    """The levels and the gains, each with its row's cost, for a CSV file."""
    costs = {(x["model"], x["prompts"], x["label"]): x for x in data["costs"]}
    records = []
    for cell in data["cells"] + data["gains"]:
        cost, ends = costs[cell["model"], cell["prompts"], cell["label"]], cell["corrected"]
        record = {name: x for name, x in cell.items() if name not in ("interval", "corrected")}
        record |= dict(zip(["corrected_low", "corrected_high"], ends or (None, None), strict=True))
        records.append(record | {name: cost[name] for name in ("runs", "total_seconds")})
    return records


class Comparison:
    """Prints as a table. Each list of records goes straight into `pandas.DataFrame`.

    Attributes:
        samples: One record for each image, with its scores and its path.
        cells: Each row's mean in each metric, with its interval.
        gains: Each row's difference from the reference, paired by prompt and seed.
        controls: Each method's difference from its controls.
        costs: What one of a row's images cost, in `runs` and `total_seconds`.
        noise: What each row did to the noise and to diversity.
        lost: The samples and scores that failed, with their reasons and tracebacks.
        data: All of that but the samples, as `compare --json` prints it.
    """

    def __init__(self, data: Record, samples: Records) -> None:
        self.data, self.samples = {"answer": answer(data)} | data, RecordList(samples)
        self.cells, self.gains = RecordList(data["cells"]), RecordList(data["gains"])
        self.controls, self.costs = RecordList(data["controls"]), RecordList(data["costs"])
        self.noise, self.lost = RecordList(data["noise"]), RecordList(data["lost"])

    def __repr__(self) -> str:
        formats.print_page(
            comparison_page(self.data),
            Console(file=(text := io.StringIO()), width=100, force_jupyter=False),
        )
        return text.getvalue().rstrip()

    def _repr_html_(self) -> str:
        return formats.html(comparison_page(self.data))

    def latex(self, details: bool = False) -> str:
        """Tables that need the packages array, booktabs, graphicx and longtable."""
        return latex(comparison_page(self.data, details))

    def markdown(self, details: bool = False) -> str:
        return formats.markdown(comparison_page(self.data, details))

    def csv(self) -> str:
        return as_csv(flat_records(self.data))

    def plot(
        self, path: str | os.PathLike[str] | None = None, metric: str | None = None
    ) -> "Figure":
        """Quality against cost, or against the swept setting: of one metric, or else of each.

        `path` may end in .png, .pdf or .svg.
        """
        from oracle_repro.output.compared.plot import draw_comparison, save_plot

        figure = draw_comparison(self.data, metric)
        if path is not None:
            save_plot(figure, Path(path).expanduser())
        return figure
