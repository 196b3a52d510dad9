"""`oracle-repro score` and `export-geneval`: commands on a user's own images."""

import json
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Argument, Option

from oracle_repro.cli.common import Column, Device, Json, plain_messages, progress_bar
from oracle_repro.errors import InputError

Folder = Annotated[Path, Argument(help="Of images, or of one subfolder for each prompt.")]
Prompts = Annotated[str, Option(help="A file of prompts, or a set's name.")]
PerPrompt = Annotated[int, Option(help="How many images in a row each prompt has.")]


def score(
    folder: Folder,
    prompts: Prompts,
    metric: Annotated[
        list[str] | None,
        Option(help="Repeat it for several. Default: the paper's six, and saturation."),
    ] = None,
    mini: Annotated[
        bool, Option("--mini", help="Use the miniature's metrics: no download.")
    ] = False,
    per_prompt: PerPrompt = 1,
    column: Column = None,
    reference: Annotated[Path | None, Option(help="Images for FID. Default: COCO's.")] = None,
    device: Device = None,
    json_output: Json = False,
) -> None:
    """Score your own images against their prompts."""
    with plain_messages(models=False):
        from oracle_repro.prompts.pairing import pair_up
        from oracle_repro.prompts.registry import load_prompts

        if metric and mini:
            raise InputError("Give either --mini or --metric, not both.")
        pairing = pair_up(folder, load_prompts(prompts, column=column), per_prompt)
    with plain_messages():
        from oracle_repro.metrics.folder import default_metrics, score_folder
        from oracle_repro.output.scores import as_json, as_terminal

        names = metric or default_metrics(mini, len(pairing.files))
        scores = score_folder(pairing, names, reference, device, progress_bar)
        if json_output:
            typer.echo(json.dumps(as_json(pairing, scores), indent=1))
        else:
            Console().print(as_terminal(pairing, scores))


def export_geneval(
    folder: Folder,
    out: Annotated[Path, Option(help="A new or empty folder.")],
    prompts: Prompts = "geneval",
    per_prompt: PerPrompt = 1,
) -> None:
    """Copy images into the layout that GenEval's official evaluator reads."""
    with plain_messages(models=False):
        from oracle_repro.images import read_images
        from oracle_repro.metrics import geneval_export
        from oracle_repro.prompts.pairing import pair_up
        from oracle_repro.prompts.registry import load_prompts

        pairing = pair_up(folder, load_prompts(prompts), per_prompt)
        images = progress_bar(read_images(pairing.files), len(pairing.files), "Copying")
        geneval_export.export_geneval(images, pairing.prompts, out)
        typer.echo(out)
