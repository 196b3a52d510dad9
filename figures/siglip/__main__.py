"""`python -m figures.siglip`: three tables in Markdown."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from oracle_repro.cli.common import Column, Device, plain_messages
from oracle_repro.errors import check_integer
from oracle_repro.output.terminal import progress_bar

MODELS = ("mini-sdxl", "mini-turbo")


def main(
    prompts: Annotated[str, Option(help="For Eq. 4: a set's name or a file.")] = "drawbench",
    column: Column = None,
    seeds: Annotated[int, Option(help="Images for each of the miniature's prompts.")] = 8,
    limit: Annotated[int | None, Option(help="At most N prompts in a table.")] = None,
    store: Annotated[Path, Option(help="Shared with the tables.")] = Path("outputs/store"),
    device: Device = None,
) -> None:
    """Measure SigLIP's agreement with the judge, and Eq. 4 on its text encoder."""
    with plain_messages():
        import torch

        from figures.siglip import agreement, words
        from figures.study import Study
        from figures.text import markdown
        from oracle_repro.devices import pick_device
        from oracle_repro.metrics.siglip import Siglip
        from oracle_repro.prompts.registry import load_prompts

        check_integer("seeds", seeds, 2, 500)
        studies = [Study(model, store, device, limit, progress_bar) for model in MODELS]
        texts = [prompt.text for prompt in load_prompts(prompts, column=column)[:limit]]
        shapes = load_prompts("shapes")[:limit]
        found = {study.model: agreement.measure(study, shapes, seeds) for study in studies}
        rows = ([model, *row] for model in found for row in agreement.rows(found[model], shapes))
        typer.echo(markdown(["Model", *agreement.HEADER], rows))
        by_category = agreement.category_rows(list(found.values()), shapes)
        typer.echo(markdown(agreement.BY_CATEGORY, by_category))

        siglip = Siglip(pick_device(device), torch.float32)
        weighed = (words.weigh(siglip, text) for text in progress_bar(texts, len(texts), "Eq. 4"))
        typer.echo(markdown(words.HEADER, words.rows(weighed)))


if __name__ == "__main__":
    typer.run(main)
