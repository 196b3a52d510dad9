"""What the subcommands share."""

import io
import json
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from typer import Option

from oracle_repro.errors import InputError, OracleError, choose
from oracle_repro.output.terminal import progress_bar, say
from oracle_repro.progress import quiet_libraries

if TYPE_CHECKING:
    from oracle_repro.reproduce import Display

Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1 or mps. Default: the fastest.")]
Model = Annotated[
    str,
    Option(
        help="sdxl, sdxl-turbo, sd3.5-medium, sd1.5, sd-turbo, flux.1-dev, flux.1-schnell, "
        "pixart-sigma, mini-sdxl, mini-sdxl-hard, mini-turbo, mini-sd3, a hub id or a folder."
    ),
]
Dtype = Annotated[str | None, Option(help="float32, float16 or bfloat16.")]
Offload = Annotated[bool, Option("--offload", help="Keep idle networks on the CPU.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Column = Annotated[str | None, Option(help="The file's column or key that holds the prompts.")]
Cluster = Annotated[
    str | None, Option(help="The address of a Dask scheduler, whose workers do the work.")
]
Workers = Annotated[
    int | None, Option(help="Start this many workers here: one for each GPU or core.")
]
TrueCfg = Annotated[float | None, Option(help="FLUX's guidance away from the negative prompt.")]
Texts = list[str] | None
FORMATS = dict.fromkeys(["terminal", "json", "csv", "markdown", "latex"])
Format = Annotated[str, Option("--format", help=", ".join(FORMATS) + ".")]


@contextmanager
def plain_messages(models: bool = True) -> Iterator[None]:
    """Warnings and errors as one line each on standard error, without the libraries' chatter."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a prompt may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    if models:  # their libraries take seconds to import
        quiet_libraries()
    said: set[str] = set()

    def say_once(message: object, *_: Any, **__: Any) -> None:
        if str(message) not in said:
            said.add(str(message))
            typer.echo(f"Warning: {message}", err=True)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # diffusers warns about its own calls
        warnings.showwarning = say_once
        try:
            yield
        except (OracleError, OSError) as error:
            for line in (getattr(error, "traceback", None) or "").splitlines():
                say(line)
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(1) from None


@contextmanager
def printing_aside() -> Iterator[None]:
    """What a plug-in prints goes to standard error, where it cannot spoil the result. The file
    descriptor moves too, for the sake of workers and of programs that the plug-in starts."""
    sys.stdout.flush()
    kept = os.dup(1)
    try:
        os.dup2(2, 1)
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


def prepare_folder(path: Path) -> None:
    """Fail now, not after the work is done, if nothing can be written there."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise OSError(
            f"Cannot write in {path} ({error.strerror}); choose another --out."
        ) from error


def chosen_format(form: str, json_output: bool) -> str:
    choose("format", form, FORMATS)
    if json_output and form not in ("terminal", "json"):
        raise InputError("Give either --json or --format, not both.")
    return "json" if json_output else form


def show(form: str, page: Any, data: Any, records: Any) -> None:
    """A result, of which each format takes one of the three forms."""
    from oracle_repro.output import formats
    from oracle_repro.output.data import as_csv
    from oracle_repro.output.latex import latex

    if form == "terminal":
        formats.print_page(page, Console())
    elif form == "json":
        print(json.dumps(data, indent=1))
    else:  # not `echo`, which would cut whatever looks like a colour code out of a prompt
        write = latex if form == "latex" else formats.markdown
        print(as_csv(records) if form == "csv" else write(page), end="")


def terminal_display() -> "Display":
    """All that a run shows on its way goes to standard error."""
    from oracle_repro.output.formats import print_page
    from oracle_repro.reproduce import Display

    return Display(
        say, partial(print_page, console=Console(stderr=True)), progress_bar, quiet_libraries
    )
