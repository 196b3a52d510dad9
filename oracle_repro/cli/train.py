"""`oracle-repro train`."""

import logging
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from oracle_repro.cli.common import plain_messages, prepare_folder
from oracle_repro.errors import check_integer


def train(
    out: Annotated[Path, Option(help="Checkpoints and weights go here.")] = Path("build/miniature"),
    seed: Annotated[int, Option(help="The shipped weights have 0.")] = 0,
    steps: Annotated[int | None, Option(help="Steps for each network, for a trial.")] = None,
) -> None:
    """Train the miniature's networks. Run it again to resume."""
    with plain_messages():
        from oracle_repro.miniature.training.run import train_all

        check_integer("seed", seed, 0, 2**32)
        if steps is not None:
            check_integer("steps", steps, 1, 100_000)
        prepare_folder(out)
        logging.basicConfig(format="%(message)s")
        logging.getLogger("oracle_repro").setLevel(logging.INFO)
        typer.echo(train_all(out, seed, steps))
