"""`python -m figures`, which `tox -e figures` runs."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from oracle_repro.cli.common import Device, plain_messages, prepare_folder
from oracle_repro.errors import ModelUnavailableError, OracleError, OutOfMemoryError, choose
from oracle_repro.output.terminal import progress_bar
from oracle_repro.process import tune

# Each file's name, and its module.
FIGURES = {
    "figure1": "pairs",
    "figure2": "paths",
    "figure3": "attention",
    "figure4": "more_pairs",
    "figure5": "sweeps",
    "figure6a": "weighting",
    "figure6b": "suppression",
    "annulus": "annulus",
    "orthogonality": "orthogonality",
    "inflation": "inflation",
    "wasserstein": "wasserstein",
    "overshoot": "overshoot",
    "shift": "shift",
    "forest": "forest",
}


def main(
    model: Annotated[str, Option(help="A model of the paper, or its miniature.")] = "mini-sdxl",
    only: Annotated[list[str] | None, Option(help=f"Of {', '.join(FIGURES)}.")] = None,
    limit: Annotated[int | None, Option(help="At most N prompts in a figure.")] = None,
    out: Annotated[Path, Option(help="For the PNG and PDF files.")] = Path("build/figures"),
    store: Annotated[Path, Option(help="Shared with the tables.")] = Path("outputs/store"),
    device: Device = None,
) -> None:
    """Draw the paper's figures, the theory's, and a forest plot of every gain."""
    with plain_messages(models=False):
        from figures.study import Study
        from figures.style import save

        modules = {name: choose("figure", name, FIGURES) for name in only or FIGURES}
        study = Study(model, store, device, limit, progress_bar)
        prepare_folder(out)
        failed = []
        for name, module_name in modules.items():
            module = import_module(f"figures.{module_name}")
            try:
                save(module.draw, module.measure(study), out / name)
            except (ModelUnavailableError, OutOfMemoryError) as error:  # the others may not need it
                failed.append(f"{name}: {error}")
            else:
                typer.echo(out / f"{name}.png")
        if failed:
            raise OracleError("\n".join(["Some figures were not drawn.", *failed]))


if __name__ == "__main__":
    tune()
    typer.run(main)
