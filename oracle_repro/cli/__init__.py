"""The `oracle-repro` command. Each subcommand imports its own needs, so that help is quick."""

import typer

from oracle_repro.cli.bench import bench
from oracle_repro.cli.generate import generate
from oracle_repro.cli.prompts import prompts
from oracle_repro.cli.report import report
from oracle_repro.cli.score import export_geneval, score
from oracle_repro.cli.table import table
from oracle_repro.cli.train import train

app = typer.Typer(
    help='Reproduce and verify "Oracle Noise" (arXiv 2604.23540).',
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

for command in (generate, table, report, bench, prompts, score, export_geneval, train):
    app.command()(command)
