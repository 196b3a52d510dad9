"""`oracle-repro table`."""

import json
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from typer import Argument, Option

from oracle_repro.cli.common import Device, Json, plain_messages, progress_bar
from oracle_repro.errors import InputError, choose

FORMATS = dict.fromkeys(["terminal", "json", "csv", "markdown", "latex"])


def show(form: str, plan: Any, page: Any, data: Any, records: Any) -> None:
    from oracle_repro.experiments.output import formats
    from oracle_repro.experiments.output.data import as_csv

    if form == "terminal":
        formats.print_page(page, Console())
    elif form == "json":
        print(json.dumps(data, indent=1))
    else:  # not `echo`, which would cut whatever looks like a colour code out of a prompt
        print(as_csv(plan, records) if form == "csv" else getattr(formats, form)(page), end="")


def table(
    number: Annotated[int, Argument(help="The table's number in the paper, 1 to 8.")],
    mini: Annotated[bool, Option("--mini", help="Use the miniature models: no GPU.")] = False,
    model: Annotated[list[str] | None, Option(help="Only this model of the table.")] = None,
    prompts: Annotated[list[str] | None, Option(help="This prompt set or file instead.")] = None,
    method: Annotated[list[str] | None, Option(help="Only this row, and Gaussian noise.")] = None,
    reading: Annotated[str, Option(help="Of Oracle: paper or released.")] = "paper",
    limit: Annotated[int | None, Option(help="Only the first N prompts.")] = None,
    seeds: Annotated[int | None, Option(help="Images for each prompt and method.")] = None,
    store: Annotated[Path, Option(help="Keeps all work, for a rerun.")] = Path("outputs/store"),
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what it would take.")] = False,
    samples: Annotated[bool, Option("--samples", help="List each image's scores.")] = False,
    form: Annotated[str, Option("--format", help=", ".join(FORMATS) + ".")] = "terminal",
    json_output: Json = False,
    device: Device = None,
    dtype: Annotated[str | None, Option(help="Of the models. Default: the table's.")] = None,
    batch_size: Annotated[int | None, Option(help="Default: the table's.")] = None,
) -> None:
    """Measure one of the paper's tables. Run it again to resume."""
    with plain_messages():
        from oracle_repro.experiments import engine, runs
        from oracle_repro.experiments.definitions import MINI, PAPER, load_table
        from oracle_repro.experiments.dry_run import forecast
        from oracle_repro.experiments.output import data, pages
        from oracle_repro.experiments.plan import Options
        from oracle_repro.experiments.workers import is_first_worker

        choose("format", form, FORMATS)
        if json_output and form not in ("terminal", "json"):
            raise InputError("Give either --json or --format, not both.")
        form = "json" if json_output else form
        options = Options(
            models=model or (),
            prompts=prompts or (),
            methods=method or (),
            reading=reading,
            limit=limit,
            seeds=seeds,
            dtype=dtype,
            batch_size=batch_size,
            device=device,
            store=store,
        )
        request = (load_table(number), MINI if mini else PAPER, options)
        if not is_first_worker():
            warnings.simplefilter("ignore")
            if not dry_run:
                engine.fill_store(engine.plan_table(*request))
            return
        if dry_run:
            ahead = forecast(*request)
            rows = [asdict(row) for row in ahead.rows]
            show(form, ahead.plan, pages.forecast_page(ahead), data.forecast_json(ahead), rows)
        else:
            plan = engine.plan_table(*request)
            runs.note_start(plan)
            work = engine.fill_store(plan, progress_bar)
            typer.echo("\n".join(pages.work_done(work)), err=True)
            runs.note_result(result := engine.conclude(plan, work))
            if samples:
                rows = list(data.sample_records(plan))
                page, whole = data.samples_page(plan, rows), data.about(plan) | {"samples": rows}
            else:
                rows = data.cell_records(result)
                page, whole = pages.result_page(result), data.result_json(result)
            show(form, plan, page, whole, rows)
