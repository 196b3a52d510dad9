"""`oracle-repro report`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from oracle_repro.cli.common import plain_messages
from oracle_repro.errors import InputError, check_integer
from oracle_repro.writing import replacing


def report(
    store: Annotated[Path, Option(help="What the tables filled.")] = Path("outputs/store"),
    out: Annotated[Path | None, Option(help="Default: report.html in the store.")] = None,
    pairs: Annotated[int, Option(help="How many pairs of images to show.")] = 120,
) -> None:
    """Write a store's findings, tables and images as one HTML page."""
    with plain_messages(models=False):
        from oracle_repro.output.report.page import check_replaceable, render

        out = (out or store / "report.html").expanduser()
        if out.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--out must end in .html, and {out} does not.")
        check_replaceable(out)
        page = render(store, check_integer("pairs", pairs, 0, 10**5))
        with replacing(out) as file:
            file.write(page.encode(errors="backslashreplace"))
        typer.echo(out)
