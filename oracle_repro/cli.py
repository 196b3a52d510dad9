"""The `oracle-repro` command. Each subcommand imports its own needs, so that help is quick."""

import json
import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from typer import Argument, Option

from oracle_repro.errors import OracleError, check_integer, choose

app = typer.Typer(
    help='Reproduce and verify "Oracle Noise" (arXiv 2604.23540).',
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Device = Annotated[str | None, Option(help="cpu, cuda, cuda:1 or mps. Default: the fastest.")]


@contextmanager
def plain_messages() -> Iterator[None]:
    """Warnings and errors as one line each on standard error, without the libraries' chatter."""
    import diffusers
    import transformers

    libraries: list[Any] = [diffusers.utils.logging, transformers.logging]
    for library in libraries:
        library.set_verbosity_error()
        library.disable_progress_bar()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # diffusers warns about its own calls
        warnings.showwarning = lambda message, *_, **__: typer.echo(f"Warning: {message}", err=True)
        try:
            yield
        except (OracleError, OSError) as error:
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(1) from None


def prepare_folder(path: Path) -> None:
    """Fail now, not after the work is done, if nothing can be written there."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise OSError(
            f"Cannot write in {path} ({error.strerror}); choose another --out."
        ) from error


@app.command()
def generate(
    prompt: Annotated[str, Argument(help="What to draw.")],
    model: Annotated[
        str, Option(help="mini-sdxl, sdxl, sdxl-turbo, sd3.5-medium, a hub id or a folder.")
    ] = "mini-sdxl",
    seed: Annotated[int, Option(help="Of the starting noise, which both images share.")] = 0,
    method: Annotated[
        str, Option(help="oracle, or an ablation such as oracle-uniform.")
    ] = "oracle",
    out: Annotated[Path, Option(help="Each run makes a new folder in here.")] = Path("outputs"),
    reading: Annotated[str, Option(help="paper or released.")] = "paper",
    eta: Annotated[float | None, Option(help="The angle of one step, in radians.")] = None,
    steps: Annotated[int | None, Option(help="Iterations of the method, N.")] = None,
    guidance_scale: Annotated[float | None, Option(help="Default: the paper's.")] = None,
    num_inference_steps: Annotated[int | None, Option(help="Steps of the sampler.")] = None,
    negative_prompt: Annotated[str | None, Option(help="What to steer away from.")] = None,
    height: Annotated[int | None, Option(help="In pixels.")] = None,
    width: Annotated[int | None, Option(help="In pixels.")] = None,
    device: Device = None,
    dtype: Annotated[str | None, Option(help="float32, float16 or bfloat16.")] = None,
    offload: Annotated[bool, Option("--offload", help="Keep idle networks on the CPU.")] = False,
) -> None:
    """Draw a prompt from Gaussian and from Oracle noise, with token weights and the objective."""
    with plain_messages():
        from oracle_repro.backbones.inputs import LARGEST_SEED
        from oracle_repro.backbones.loading import load_pipeline
        from oracle_repro.experiments.comparison import compare, save
        from oracle_repro.experiments.methods import METHODS
        from oracle_repro.method.settings import READINGS, Settings

        # The method's settings do not depend on the model, so they need not wait for its download.
        choose("method", method, METHODS)
        check_integer("seed", seed, 0, LARGEST_SEED)
        update = "euclidean-raw" if method == "oracle-euclidean-raw" else "geodesic"
        Settings(eta or 0, steps or 0, choose("reading", reading, READINGS), update)
        prepare_folder(out)

        pipe = load_pipeline(model, device=device, dtype=dtype, offload=offload)
        pipe.set_progress_bar_config(leave=False, disable=None)
        given = {
            "reading": reading,
            "eta": eta,
            "steps": steps,
            "guidance_scale": guidance_scale,
            "num_inference_steps": num_inference_steps,
            "negative_prompt": negative_prompt,
            "height": height,
            "width": width,
        }
        keywords = {name: value for name, value in given.items() if value is not None}
        comparison = compare(pipe, model, method, prompt, seed, **keywords)
        folder = save(comparison, out)
        if note := comparison.record["note"]:
            typer.echo(note, err=True)
        typer.echo(folder / "comparison.png")


@app.command()
def table(
    number: Annotated[int, Argument(help="The table's number in the paper.")],
    mini: Annotated[bool, Option("--mini", help="Use the miniature model: no GPU.")] = False,
    limit: Annotated[int | None, Option(help="Only the first N prompts.")] = None,
    seeds: Annotated[int | None, Option(help="Images for each prompt and method.")] = None,
    device: Device = None,
    json_output: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Measure one of the paper's tables."""
    with plain_messages():
        from oracle_repro.experiments.engine import run_table
        from oracle_repro.experiments.output import as_json, as_terminal, progress_bar

        scale = "mini" if mini else "paper"
        result = run_table(
            number, scale, limit=limit, seeds=seeds, device=device, progress=progress_bar
        )
        if json_output:
            typer.echo(json.dumps(as_json(result), indent=1))
        else:
            Console().print(as_terminal(result))


@app.command()
def train(
    out: Annotated[Path, Option(help="Checkpoints and weights go here.")] = Path("build/miniature"),
    seed: Annotated[int, Option(help="The shipped weights have 0.")] = 0,
    steps: Annotated[int | None, Option(help="Steps for each network, for a trial.")] = None,
) -> None:
    """Train the miniature's VAE, CLIP and UNet. Run it again to resume."""
    with plain_messages():
        from oracle_repro.miniature.training.run import train_all

        check_integer("seed", seed, 0, 2**32)
        if steps is not None:
            check_integer("steps", steps, 1, 100_000)
        prepare_folder(out)
        logging.basicConfig(format="%(message)s")
        logging.getLogger("oracle_repro").setLevel(logging.INFO)
        typer.echo(train_all(out, seed, steps))
