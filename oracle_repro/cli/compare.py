"""`oracle-repro compare`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from oracle_repro.cli.common import (
    Cluster,
    Column,
    Device,
    Dtype,
    Format,
    Json,
    Offload,
    Texts,
    TrueCfg,
    Workers,
    plain_messages,
)
from oracle_repro.cli.comparing import BatchSize, Limit, Samples, options_of, run_or_rehearse
from oracle_repro.cli.rehearsal import Check, DryRun, Fetch, RandomWeights, Size


def compare(
    experiment: Annotated[
        Path | None, Argument(help="A TOML file with any of the options. Those given here win.")
    ] = None,
    method: Annotated[
        Texts, Option(help="Such as 'oracle(eta=0.01)' or mine.py:name. Repeat it for each.")
    ] = None,
    model: Annotated[
        Texts, Option(help="A name, a hub id, a folder or file.py:name. Default: mini-sdxl.")
    ] = None,
    prompts: Annotated[Texts, Option(help="A set or a file. For a miniature: shapes.")] = None,
    column: Column = None,
    metric: Annotated[Texts, Option(help="A name or file.py:name. The first one leads.")] = None,
    family: Annotated[Texts, Option(help="Your own kind of pipeline, as file.py:name.")] = None,
    against: Annotated[str | None, Option(help="The row that gains are over: gaussian.")] = None,
    budget: Annotated[
        Texts, Option(help="The runs that each method may spend on an image, as 2 or 2,4,8.")
    ] = None,
    sweep: Annotated[Texts, Option(help="A setting and its values, as eta=0.01,0.1.")] = None,
    controls: Annotated[
        bool | None,
        Option("--controls/--no-controls", help="Add random turns and best-of-n. Default: yes."),
    ] = None,
    seeds: Annotated[int | None, Option(help="Images for each prompt and method: 1.")] = None,
    limit: Limit = None,
    num_inference_steps: Annotated[int | None, Option(help="Steps of the sampler.")] = None,
    guidance_scale: Annotated[float | None, Option(help="Default: the model's.")] = None,
    negative_prompt: Annotated[str | None, Option(help="What to steer away from.")] = None,
    true_cfg_scale: TrueCfg = None,
    height: Annotated[int | None, Option(help="In pixels.")] = None,
    width: Annotated[int | None, Option(help="In pixels.")] = None,
    store: Annotated[Path | None, Option(help="Keeps all work. Default: outputs/store.")] = None,
    plot: Annotated[Path | None, Option(help="A .png, .pdf or .svg file to write.")] = None,
    details: Annotated[bool, Option("--details", help="Show every category and control.")] = False,
    samples: Samples = False,
    form: Format = "terminal",
    json_output: Json = False,
    dry_run: DryRun = False,
    fetch: Fetch = False,
    check: Check = False,
    random_weights: RandomWeights = False,
    size: Size = None,
    device: Device = None,
    dtype: Dtype = None,
    offload: Offload = False,
    batch_size: BatchSize = None,
    cluster: Cluster = None,
    workers: Workers = None,
) -> None:
    """Compare your own methods with the others, at equal cost. Run it again to resume."""
    given: dict[str, Any] = locals().copy()
    # A warm run of a named model needs none of the models' libraries.
    with plain_messages(models=fetch or check):
        run_or_rehearse(given, options_of(given))
