"""`oracle-repro generate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from oracle_repro.cli.common import Device, plain_messages, prepare_folder
from oracle_repro.errors import check_integer, choose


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
