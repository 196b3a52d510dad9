"""`oracle-repro prompts`."""

import json
from typing import Annotated

import typer
from typer import Argument

from oracle_repro.cli.common import Column, Json, plain_messages


def prompts(
    name_or_file: Annotated[
        str,
        Argument(
            help="drawbench, pick-a-pic, geneval, coco, shapes, shapes-tuning, "
            "or a .txt, .csv, .tsv, .json or .jsonl file."
        ),
    ],
    column: Column = None,
    json_output: Json = False,
) -> None:
    """Show the prompts of a named set or a file, exactly as they were read."""
    with plain_messages(models=False):
        from oracle_repro.prompts.registry import PROMPT_SETS, load_prompts

        texts = [prompt.text for prompt in load_prompts(name_or_file, column=column)]
    if json_output:
        typer.echo(json.dumps(texts, indent=1))
    else:  # in quotes, so that spaces show and no prompt can steer the terminal
        typer.echo("\n".join(f"{number:5}  {text!r}" for number, text in enumerate(texts, start=1)))
    named = PROMPT_SETS.get(name_or_file.lower())
    typer.echo(f"Prompts read: {len(texts)}. {named.about if named else ''}".strip(), err=True)
