"""`oracle-repro prompts`."""

import json
from typing import Annotated

import typer
from typer import Argument

from oracle_repro.cli.common import Column, Json, plain_messages
from oracle_repro.prompts.prompt import Prompt


def describe(prompt: Prompt) -> str:
    """In quotes, so that spaces show and no prompt can steer the terminal."""
    known = {"id": prompt.id, "group": prompt.group, "file": prompt.file_name}
    return "  ".join([repr(prompt.text), *(f"{k} {v!r}" for k, v in known.items() if v)])


def prompts(
    name_or_file: Annotated[
        str,
        Argument(
            help="drawbench, pick-a-pic, geneval, coco, shapes, shapes-tuning, "
            "a .txt, .csv, .tsv, .json or .jsonl file, or a folder with a file for each prompt."
        ),
    ],
    column: Column = None,
    json_output: Json = False,
) -> None:
    """Show the prompts of a named set or a file, exactly as they were read."""
    with plain_messages(models=False):
        from oracle_repro.prompts.registry import PROMPT_SETS, load_prompts

        found = load_prompts(name_or_file, column=column)
    if json_output:
        typer.echo(json.dumps([prompt.text for prompt in found], indent=1))
    else:
        typer.echo("\n".join(f"{n:5}  {describe(x)}" for n, x in enumerate(found, start=1)))
    named = PROMPT_SETS.get(name_or_file.lower())
    typer.echo(f"Prompts read: {len(found)}. {named.about if named else ''}".strip(), err=True)
