"""`oracle-repro score` and `export-geneval`: commands on a user's own images."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from oracle_repro.cli.common import (
    Column,
    Device,
    Format,
    Json,
    chosen_format,
    plain_messages,
    printing_aside,
    show,
)
from oracle_repro.errors import InputError
from oracle_repro.output.terminal import progress_bar, say
from oracle_repro.progress import quiet_libraries

PerPrompt = Annotated[
    int | None,
    Option(help="How many images each prompt has. Numbered ones are then that many in a row."),
]
PairBy = Annotated[
    str | None,
    Option(help="file-name, captions, id, words, order or column:NAME. Default: the evidence."),
]


def score(
    folders: Annotated[list[Path], Argument(help="Of images. Others are compared with the first.")],
    prompts: Annotated[
        str | None,
        Option(help="A file, a folder or a set's name. Default: each folder's own captions."),
    ] = None,
    metric: Annotated[
        list[str] | None,
        Option(help="Repeat it for several. Default: the paper's six, and saturation."),
    ] = None,
    mini: Annotated[
        bool, Option("--mini", help="Use the miniature's metrics: no download.")
    ] = False,
    per_prompt: PerPrompt = None,
    pair_by: PairBy = None,
    column: Column = None,
    reference: Annotated[
        Path | None, Option(help="Real images for a Fréchet distance. Default: COCO's.")
    ] = None,
    samples: Annotated[bool, Option("--samples", help="List each image's scores.")] = False,
    form: Format = "terminal",
    json_output: Json = False,
    device: Device = None,
) -> None:
    """Score your own images against their prompts, and compare folders of them."""
    with plain_messages(models=False):  # scores from the cache need none of their libraries
        from oracle_repro.prompts.pairing.rules import NoPrompts, pair_folders, unprompted

        form = chosen_format(form, json_output)
        if metric and mini:
            raise InputError("Give either --mini or --metric, not both.")
        try:
            pairings = pair_folders(folders, prompts, per_prompt, pair_by, column)
        except NoPrompts:
            from oracle_repro.metrics.registry import METRICS

            if not metric or any(name not in METRICS or METRICS[name].per_image for name in metric):
                raise
            pairings = list(map(unprompted, folders))

        from oracle_repro.engine.folders.run import score_folders
        from oracle_repro.engine.work import Work
        from oracle_repro.metrics.registry import default_metrics
        from oracle_repro.output import scores

        names = metric or default_metrics(mini, min(len(each.files) for each in pairings))
        work = Work(progress_bar, say, lambda: quiet_libraries(("transformers",)))
        with printing_aside():
            result = score_folders(pairings, names, reference, device, work)
        page = scores.images_page(result) if samples else scores.scores_page(result)
        records = scores.image_records(result) if samples else scores.score_records(result)
        data = scores.scores_json(result) | ({"samples": records} if samples else {})
        if form == "csv":  # which has no place for these
            for line in (part for part in page[1:] if isinstance(part, str)):
                say(line)
        show(form, page, data, records)


def export_geneval(
    folder: Annotated[Path, Argument(help="Of images, which are paired as `score` pairs them.")],
    out: Annotated[Path, Option(help="A new or empty folder.")],
    prompts: Annotated[
        str | None,
        Option(help="A file or a set's name. Default: the folder's own records, or else geneval."),
    ] = None,
    per_prompt: PerPrompt = None,
    pair_by: PairBy = None,
    column: Column = None,
) -> None:
    """Copy images into the layout that GenEval's official evaluator reads."""
    with plain_messages(models=False):
        from oracle_repro.images import read_images
        from oracle_repro.metrics import geneval_export
        from oracle_repro.prompts.pairing.rules import has_own_records, pair_folders

        if prompts is None and not has_own_records(folder, column):
            prompts = "geneval"
        (pairing,) = pair_folders([folder], prompts, per_prompt, pair_by, column)
        for line in pairing.describe():
            say(line)
        images = progress_bar(read_images(pairing.files), len(pairing.files), "Copying")
        geneval_export.export_geneval(images, pairing.prompts, out)
        typer.echo(out)
