"""`oracle-repro leaderboard`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from oracle_repro.cli.common import (
    Cluster,
    Column,
    Device,
    Dtype,
    Format,
    Json,
    Offload,
    Texts,
    Workers,
    plain_messages,
)
from oracle_repro.cli.comparing import BatchSize, Limit, Samples, options_of, run_or_rehearse
from oracle_repro.cli.rehearsal import Check, DryRun, Fetch, RandomWeights, Size


def leaderboard(
    model: Annotated[Texts, Option(help="As for compare. Default: the four miniatures.")] = None,
    method: Annotated[Texts, Option(help="A further method, such as mine.py:name.")] = None,
    without: Annotated[Texts, Option(help="A method or a row to leave out.")] = None,
    prompts: Annotated[Texts, Option(help="Default: shapes, or on real models geneval.")] = None,
    column: Column = None,
    metric: Annotated[Texts, Option(help="The first one leads. Default: the accuracy.")] = None,
    seeds: Annotated[int | None, Option(help="Images for each prompt. Default: 2 or 4.")] = None,
    limit: Limit = None,
    num_inference_steps: Annotated[int | None, Option(help="Default: each model's.")] = None,
    store: Annotated[Path, Option(help="Keeps all work.")] = Path("outputs/store"),
    plot: Annotated[Path | None, Option(help="Default: STORE/plots/leaderboard.png.")] = None,
    details: Annotated[bool, Option("--details", help="Show every category.")] = False,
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
    """Every method's gain against its cost, with a plot. Run it again to resume."""
    given: dict[str, Any] = locals().copy()
    with plain_messages(models=fetch or check):
        from oracle_repro.comparing.leaderboard import leaderboard_options

        options = {"plot": store / "plots" / "leaderboard.png"} | options_of(given)
        run_or_rehearse(given, leaderboard_options(options, without or ()))
