"""`oracle-repro table`."""

import json
from typing import Annotated

import typer
from rich.console import Console
from typer import Argument, Option

from oracle_repro.cli.common import (
    Device,
    Json,
    plain_messages,
    progress_bar,
)


def table(
    number: Annotated[int, Argument(help="The table's number in the paper.")],
    mini: Annotated[bool, Option("--mini", help="Use the miniature model: no GPU.")] = False,
    limit: Annotated[int | None, Option(help="Only the first N prompts.")] = None,
    seeds: Annotated[int | None, Option(help="Images for each prompt and method.")] = None,
    device: Device = None,
    json_output: Json = False,
) -> None:
    """Measure one of the paper's tables."""
    with plain_messages():
        from oracle_repro.experiments.engine import run_table
        from oracle_repro.experiments.output import as_json, as_terminal

        scale = "mini" if mini else "paper"
        result = run_table(
            number, scale, limit=limit, seeds=seeds, device=device, progress=progress_bar
        )
        if json_output:
            typer.echo(json.dumps(as_json(result), indent=1))
        else:
            Console().print(as_terminal(result))
