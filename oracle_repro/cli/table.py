"""`oracle-repro table`."""

import warnings
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from oracle_repro.cli.common import (
    Cluster,
    Column,
    Device,
    Format,
    Json,
    Offload,
    Workers,
    chosen_format,
    plain_messages,
    show,
    terminal_display,
)
from oracle_repro.cli.rehearsal import Check, DryRun, Fetch, RandomWeights, Size, check_modes, tell
from oracle_repro.output.terminal import say
from oracle_repro.progress import quiet_libraries


def inspect(request: Any, scope: Any, form: str) -> None:
    """`--check`, or without a scope `--fetch`."""
    from oracle_repro.engine.check.checklist import Checklist
    from oracle_repro.engine.crew.starting import crew_for
    from oracle_repro.output.data import forecast_json
    from oracle_repro.paper.rehearsal import check_table, fetch_table

    table, scale, options = request
    checklist = Checklist(partial(say, err=form == "json"))
    if scope:
        with crew_for(options.cluster, options.workers, options.device, checklist.say) as crew:
            plan, here = check_table(table, scale, options, checklist, scope, crew)
        tell(checklist, form, scope, here and forecast_json(plan, here))
    else:
        fetch_table(table, scale, options, checklist)
        tell(checklist, form)


def table(
    number: Annotated[int, Argument(help="The table's number in the paper, 1 to 8.")],
    mini: Annotated[bool, Option("--mini", help="Use the miniature models: no GPU.")] = False,
    model: Annotated[list[str] | None, Option(help="Only this model of the table.")] = None,
    prompts: Annotated[list[str] | None, Option(help="This prompt set or file instead.")] = None,
    column: Column = None,
    method: Annotated[list[str] | None, Option(help="Only this row, and Gaussian noise.")] = None,
    metric: Annotated[list[str] | None, Option(help="Only this metric of the table.")] = None,
    reading: Annotated[str, Option(help="Of Oracle: paper or released.")] = "paper",
    limit: Annotated[int | None, Option(help="Only the first N prompts.")] = None,
    all_prompts: Annotated[
        bool, Option("--all-prompts", help="Run Stable Noise on every prompt, and not on a few.")
    ] = False,
    seeds: Annotated[
        int | None, Option(help="Images for each prompt and method. No more are then added.")
    ] = None,
    decide: Annotated[
        bool, Option("--decide", help="Add seeds until it is decided, and run no baseline.")
    ] = False,
    hours: Annotated[
        float | None,
        Option(
            help="Add seeds to an undecided table for up to so many hours from now. By default, "
            "Gaussian noise and Oracle get 12 hours of drawing, stored samples included."
        ),
    ] = None,
    store: Annotated[Path, Option(help="Keeps all work, for a rerun.")] = Path("outputs/store"),
    dry_run: DryRun = False,
    fetch: Fetch = False,
    check: Check = False,
    random_weights: RandomWeights = False,
    size: Size = None,
    details: Annotated[bool, Option("--details", help="Show every level and gain.")] = False,
    samples: Annotated[bool, Option("--samples", help="List each image's scores.")] = False,
    form: Format = "terminal",
    json_output: Json = False,
    device: Device = None,
    dtype: Annotated[str | None, Option(help="Of the models. Default: the table's.")] = None,
    offload: Offload = False,
    batch_size: Annotated[int | None, Option(help="Default: the table's.")] = None,
    cluster: Cluster = None,
    workers: Workers = None,
) -> None:
    """Measure one of the paper's tables. Run it again to resume."""
    given: dict[str, Any] = locals().copy()
    with plain_messages(models=fetch or check):  # a warm run needs none of their libraries
        from oracle_repro.engine.check.trials import Scope
        from oracle_repro.engine.workers import is_first_worker
        from oracle_repro.output import data
        from oracle_repro.output.forecast import forecast_page
        from oracle_repro.output.notes import next_step
        from oracle_repro.output.samples import samples_page, table_samples
        from oracle_repro.output.tables import result_page
        from oracle_repro.output.wording import heading
        from oracle_repro.paper import rehearsal
        from oracle_repro.paper.definitions import load_table
        from oracle_repro.paper.names import MINI, PAPER
        from oracle_repro.paper.selection import Options
        from oracle_repro.reproduce import Display, check_complete, run_table

        is_rehearsal = check_modes(given, form := chosen_format(form, json_output))
        for part in ("model", "method", "metric"):
            given[f"{part}s"] = given[part]
        options = Options(**{k: given[k] for k in Options.model_fields if given[k] is not None})
        scale = MINI if mini else PAPER
        request = (load_table(number), scale, options)
        if not is_first_worker():
            warnings.simplefilter("ignore")
            if not is_rehearsal:
                run_table(number, scale, options, Display(will_load=quiet_libraries))
        elif dry_run:
            plan, ahead = rehearsal.dry_run(*request)
            rows = [asdict(row) for row in ahead.rows]
            page = forecast_page(heading(plan), ahead, rehearsal.notes_ahead(plan))
            show(form, page, data.forecast_json(plan, ahead), data.of_table(plan, rows))
        elif fetch or check:
            inspect(request, Scope(True, random_weights, size) if check else None, form)
        else:
            result = run_table(number, scale, options, terminal_display())
            plan = result.plan
            if samples:
                rows = table_samples(result)
                whole = data.about(plan) | {"samples": rows}
                page = samples_page(heading(plan), rows, data.about(plan)["note"])
            else:
                rows = data.cell_records(result)
                page, whole = result_page(result, details), data.result_json(result)
                if form == "terminal":
                    page += [*next_step(result), *["--details shows every number."] * (not details)]
            show(form, page, whole, data.of_table(plan, rows))
            check_complete(result)
