"""`oracle-repro generate`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from oracle_repro.cli.common import (
    Device,
    Dtype,
    Model,
    Offload,
    TrueCfg,
    plain_messages,
    prepare_folder,
    printing_aside,
)
from oracle_repro.errors import InputError, check_integer
from oracle_repro.plugins.naming import parse_value


def parse_setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes NAME=VALUE, not {text!r}.")
    return name.replace("-", "_"), parse_value(value)


def generate(
    prompt: Annotated[str, Argument(help="What to draw.")],
    model: Model = "mini-sdxl",
    seed: Annotated[int, Option(help="Of the starting noise, which both images share.")] = 0,
    method: Annotated[
        str,
        Option(
            help="oracle, an ablation such as oracle-uniform, oracle-adaptive, oracle-balanced, "
            "initno, stable-noise, reno, golden-noise, random-rotation, best-of-n, seed-pruning, "
            "cfg-rejection, attention-selection, zero-order, noise-level-guidance, redraw, "
            "or your own as file.py:name."
        ),
    ] = "oracle",
    out: Annotated[Path, Option(help="Each run makes a new folder in here.")] = Path("outputs"),
    setting: Annotated[
        list[str] | None, Option("--set", help="A setting of the method, as NAME=VALUE.")
    ] = None,
    subject: Annotated[
        list[str] | None, Option(help="For initno and oracle-balanced; repeat it.")
    ] = None,
    reading: Annotated[str | None, Option(help="paper (the default) or released.")] = None,
    eta: Annotated[float | None, Option(help="The angle of one step, in radians.")] = None,
    steps: Annotated[int | None, Option(help="Iterations of the method, N.")] = None,
    guidance_scale: Annotated[float | None, Option(help="Default: the model's.")] = None,
    num_inference_steps: Annotated[int | None, Option(help="Steps of the sampler.")] = None,
    negative_prompt: Annotated[str | None, Option(help="What to steer away from.")] = None,
    true_cfg_scale: TrueCfg = None,
    height: Annotated[int | None, Option(help="In pixels.")] = None,
    width: Annotated[int | None, Option(help="In pixels.")] = None,
    device: Device = None,
    dtype: Dtype = None,
    offload: Offload = False,
    checkpointing: Annotated[
        bool, Option("--checkpointing", help="Trade time for memory.")
    ] = False,
) -> None:
    """Draw a prompt from Gaussian noise and from a method's noise, side by side."""
    given = locals().copy()
    with plain_messages(), printing_aside():
        from oracle_repro.methods.calls import make_job
        from oracle_repro.methods.registry import load_method
        from oracle_repro.models.keywords import Sampling
        from oracle_repro.models.loading import load_pipeline
        from oracle_repro.models.noise import LARGEST_SEED
        from oracle_repro.output.pair import draw_pair, save

        named = {"reading": reading, "eta": eta, "steps": steps, "subjects": subject}
        settings = {name: value for name, value in named.items() if value is not None}
        settings |= dict(map(parse_setting, setting or []))
        # The method's settings do not depend on the model, so they need not wait for its download.
        chosen = load_method(method, **settings)
        check_integer("seed", seed, 0, LARGEST_SEED)
        prepare_folder(out)

        pipe = load_pipeline(
            model, device=device, dtype=dtype, offload=offload, checkpointing=checkpointing
        )
        pipe.set_progress_bar_config(leave=False, disable=None)
        sampling = {name: given[name] for name in (*Sampling.model_fields, "true_cfg_scale")}
        pair = draw_pair(make_job(pipe, [prompt], seed, **sampling), model, method, chosen)
        folder = save(pair, out)
        if note := pair.record["note"]:
            typer.echo(note, err=True)
        for name in pair.record["blanked"]:
            typer.echo(f"The safety checker blanked the image of {name}.", err=True)
    typer.echo(folder / "comparison.png")
