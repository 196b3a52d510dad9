"""The `oracle-repro` command. Each subcommand imports its own needs, so that help is quick."""

from typing import Annotated

import typer

from oracle_repro import __version__
from oracle_repro.cli.bench import bench
from oracle_repro.cli.compare import compare
from oracle_repro.cli.generate import generate
from oracle_repro.cli.leaderboard import leaderboard
from oracle_repro.cli.prompts import prompts
from oracle_repro.cli.report import report
from oracle_repro.cli.score import export_geneval, score
from oracle_repro.cli.simulate import simulate
from oracle_repro.cli.table import table
from oracle_repro.cli.train import train

app = typer.Typer(
    help='Reproduce and verify "Oracle Noise" (arXiv 2604.23540).',
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"oracle-repro {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


for command in (
    generate,
    table,
    compare,
    leaderboard,
    report,
    simulate,
    bench,
    prompts,
    score,
    export_geneval,
    train,
):
    app.command()(command)
