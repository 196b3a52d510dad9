"""`oracle-repro bench`."""

import json
from typing import Annotated

import typer
from typer import Option

from oracle_repro.cli.common import Device, Dtype, Json, Model, Offload, plain_messages
from oracle_repro.errors import OracleError


def bench(
    model: Model = "mini-sdxl",
    random_weights: Annotated[
        bool, Option("--random-weights", help="Build the model from its configuration alone.")
    ] = False,
    size: Annotated[
        int | None, Option(help="The image's side. Default: the model's; on a CPU at most 512.")
    ] = None,
    steps: Annotated[
        int | None, Option(help="N of the whole call. Default: the paper's; full size on a CPU, 2.")
    ] = None,
    reading: Annotated[str, Option(help="paper or released.")] = "paper",
    device: Device = None,
    dtype: Dtype = None,
    offload: Offload = False,
    memory: Annotated[
        float | None, Option(help="Gigabytes of a GPU to keep within, or to count for.")
    ] = None,
    compile: Annotated[
        bool, Option("--compile", help="Run ours with torch.compile and CUDA graphs.")
    ] = False,
    precisions: Annotated[
        bool, Option("--precisions", help="Check float16 and bfloat16 gradients against float32.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Only count operations and memory, as for a GPU.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Time the method written plainly and ours, side by side, and check that they agree."""
    given = locals().copy()
    with plain_messages():
        from oracle_repro.bench.output import print_report
        from oracle_repro.bench.run import Benchmark, Options

        options = Options(**{name: given[name] for name in Options.model_fields})
        report = Benchmark(options, lambda task: typer.echo(f"{task}…", err=True)).run()
        if as_json:
            typer.echo(json.dumps(report, indent=2, allow_nan=False))
        else:
            print_report(report)
        if report["agreement"] and not report["agreement"]["agree"]:
            raise OracleError("The two versions differ by more than rounding; please report this.")
