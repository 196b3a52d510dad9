"""`oracle-repro simulate`."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from oracle_repro.cli.common import Format, chosen_format, plain_messages, show
from oracle_repro.errors import check_integer
from oracle_repro.output.terminal import progress_bar


def simulate(
    runs: Annotated[int, Option(help="How many runs of each table to make up.")] = 500,
    seed: Annotated[int, Option(help="Of the made-up scores.")] = 0,
    form: Format = "terminal",
) -> None:
    """Measure how often the verdicts and the intervals are wrong, on made-up scores."""
    with plain_messages(models=False):
        from oracle_repro.output.simulation import simulation_page

        chosen_format(form, False)
        check_integer("runs", runs, 1, 10**5)
        page = simulation_page(runs, check_integer("seed", seed, 0, 2**63), progress_bar)
        grids = [part for part in page if not isinstance(part, str)]
        records = [
            {"of": grid.title} | dict(zip(grid.header, row, strict=True))
            for grid in grids
            for row in grid.rows
        ]
        show(form, page, list(map(asdict, grids)), records)
