"""`oracle-repro compare`."""

import warnings
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from oracle_repro.cli.common import (
    Column,
    Device,
    Dtype,
    Format,
    Json,
    chosen_format,
    plain_messages,
    show,
)
from oracle_repro.cli.rehearsal import Check, DryRun, Fetch, RandomWeights, Size, check_modes, tell
from oracle_repro.errors import InputError
from oracle_repro.output.terminal import progress_bar, quiet_libraries, say

Texts = list[str] | None
PLURALS = {"model": "models", "method": "methods", "metric": "metrics", "family": "families"}


def options_of(given: dict[str, Any]) -> dict[str, Any]:
    from oracle_repro.comparing.request import Request
    from oracle_repro.plugins.naming import parse_value, split_commas

    given = {PLURALS.get(name, name): value for name, value in given.items()}
    options = {name: given[name] for name in Request.model_fields if given[name] not in (None, [])}
    if "prompts" in options:
        options["prompts"] = {source: source for source in options["prompts"]}  # they are no texts
    if "budget" in options:
        options["budget"] = [parse_value(x) for text in options["budget"] for x in text.split(",")]
    if "sweep" in options:
        name, equals, values = options["sweep"][0].partition("=")
        if not equals or options["sweep"][1:]:
            raise InputError("--sweep takes one setting with its values, as in eta=0.01,0.1.")
        options["sweep"] = {name.strip(): list(map(parse_value, split_commas(values)))}
    return options


def rehearse(given: dict[str, Any], form: str) -> None:
    """`--dry-run`, `--fetch` or `--check`."""
    from oracle_repro.comparing.planning import read_prompts, settle
    from oracle_repro.comparison import planned
    from oracle_repro.engine.check.checklist import Checklist
    from oracle_repro.engine.check.run import check_plan
    from oracle_repro.engine.check.supplies import fetch_plan
    from oracle_repro.engine.check.trials import Scope
    from oracle_repro.engine.forecast import PromptsAhead, forecast
    from oracle_repro.engine.survey import find_gaps
    from oracle_repro.output.data import forecast_data
    from oracle_repro.output.forecast import forecast_page

    prompts = PromptsAhead(read_prompts)
    load = prompts if given["dry_run"] else read_prompts
    with planned(given["experiment"], options_of(given), load, given["check"]) as first:
        plan, checklist = settle(first), Checklist(partial(say, err=form == "json"))
        if given["dry_run"]:
            ahead = prompts.added_to(forecast(plan, find_gaps(plan)))
            notes = ["The efforts and the controls are guesses until each method has been tried."]
            page = forecast_page("A comparison", ahead, notes * plan.is_guess)
            show(form, page, forecast_data(ahead), [asdict(row) for row in ahead.rows])
        elif given["fetch"]:
            fetch_plan(plan, checklist)
            tell(checklist, form)
        else:
            scope = Scope(True, given["random_weights"], given["size"], bool(given["dtype"]))
            here = check_plan(plan, checklist, scope, has_device=True)
            tell(checklist, form, scope, here and forecast_data(here))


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
    limit: Annotated[int | None, Option(help="Only the first N prompts.")] = None,
    num_inference_steps: Annotated[int | None, Option(help="Steps of the sampler.")] = None,
    guidance_scale: Annotated[float | None, Option(help="Default: the model's.")] = None,
    negative_prompt: Annotated[str | None, Option(help="What to steer away from.")] = None,
    height: Annotated[int | None, Option(help="In pixels.")] = None,
    width: Annotated[int | None, Option(help="In pixels.")] = None,
    store: Annotated[Path | None, Option(help="Keeps all work. Default: outputs/store.")] = None,
    plot: Annotated[Path | None, Option(help="A .png, .pdf or .svg file to write.")] = None,
    details: Annotated[bool, Option("--details", help="Show every category and control.")] = False,
    samples: Annotated[bool, Option("--samples", help="List each image's scores.")] = False,
    form: Format = "terminal",
    json_output: Json = False,
    dry_run: DryRun = False,
    fetch: Fetch = False,
    check: Check = False,
    random_weights: RandomWeights = False,
    size: Size = None,
    device: Device = None,
    dtype: Dtype = None,
    batch_size: Annotated[int | None, Option(help="Default: 1, or 23 for miniatures.")] = None,
) -> None:
    """Compare your own methods with the others, at equal cost. Run it again to resume."""
    given: dict[str, Any] = locals().copy()
    # A warm run of a named model needs none of the models' libraries.
    with plain_messages(models=fetch or check):
        from oracle_repro.comparison import planned, run_comparison, tracebacks
        from oracle_repro.engine.work import Work
        from oracle_repro.engine.workers import is_first_worker
        from oracle_repro.output.compared.page import comparison_page
        from oracle_repro.output.compared.result import flat_records
        from oracle_repro.output.notes import work_done
        from oracle_repro.output.samples import samples_page
        from oracle_repro.reproduce import check_complete

        is_rehearsal = check_modes(given, form := chosen_format(form, json_output))
        work = Work(progress_bar, say, quiet_libraries)
        if not is_first_worker():
            warnings.simplefilter("ignore")
            work = Work(will_load=quiet_libraries)
        if is_rehearsal:
            return rehearse(given, form) if is_first_worker() else None
        with planned(experiment, options_of(given)) as plan:
            comparison, result = run_comparison(plan, work)
        if not is_first_worker():
            return None
        data, lines = comparison.data, "\n".join(tracebacks(comparison)).splitlines()
        for line in [*lines, *work_done(result)]:
            say(line)
        if samples:
            rows = comparison.samples
            show(form, samples_page(data["answer"], rows, data["note"]), {"samples": rows}, rows)
        else:
            page = comparison_page(data, details)
            if form == "terminal" and plan.request.seeds == 1:
                page.append("With --seeds 2 or more, this also shows each prompt's diversity.")
            show(form, page, data, flat_records(data))
        return check_complete(result)
