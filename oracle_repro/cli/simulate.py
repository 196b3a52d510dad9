"""`oracle-repro simulate`."""

from typing import Annotated

from typer import Option

from oracle_repro.cli.common import Format, Json, chosen_format, plain_messages, show
from oracle_repro.errors import check_integer
from oracle_repro.output.terminal import progress_bar


def simulate(
    runs: Annotated[int, Option(help="How many runs of each table to make up.")] = 500,
    seed: Annotated[int, Option(help="Of the made-up scores.")] = 0,
    form: Format = "terminal",
    json_output: Json = False,
) -> None:
    """Measure how often the verdicts and the intervals are wrong, on made-up scores."""
    with plain_messages(models=False):
        from oracle_repro.output.simulation import simulation_page
        from oracle_repro.paper.simulation.study import study

        form, seed = chosen_format(form, json_output), check_integer("seed", seed, 0, 2**63)
        data = study(check_integer("runs", runs, 1, 10**5), seed, progress_bar)
        records = [{"of": name} | x for name in ("verdicts", "intervals") for x in data[name]]
        show(form, simulation_page(data), data, records)
