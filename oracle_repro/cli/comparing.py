"""What `compare` and `leaderboard` share: from their options to what they print."""

import warnings
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from typing import Annotated, Any

from typer import Option

from oracle_repro.cli.common import chosen_format, printing_aside, show
from oracle_repro.cli.rehearsal import check_modes, tell
from oracle_repro.errors import InputError
from oracle_repro.output.terminal import progress_bar, say
from oracle_repro.progress import quiet_libraries

Limit = Annotated[int | None, Option(help="Only the first N prompts.")]
Samples = Annotated[bool, Option("--samples", help="List each image's scores.")]
BatchSize = Annotated[int | None, Option(help="Default: what fits a GPU, or 23 for miniatures.")]

PLURALS = {"model": "models", "method": "methods", "metric": "metrics", "family": "families"}


def options_of(given: dict[str, Any]) -> dict[str, Any]:
    from oracle_repro.comparing.request import Request
    from oracle_repro.plugins.naming import parse_value, split_commas

    given = {PLURALS.get(name, name): value for name, value in given.items()}
    options = {x: given[x] for x in Request.model_fields if given.get(x) not in (None, [])}
    if not options.get("offload"):  # a flag that is left out must not replace a file's entry
        options.pop("offload", None)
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


def rehearse(given: dict[str, Any], options: dict[str, Any], form: str) -> None:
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
    checklist = Checklist(partial(say, err=form == "json"))
    # In a terminal, the checklist is itself the result, and is printed as it grows.
    prints_checklist = form == "terminal" and not given["dry_run"]
    with (
        nullcontext() if prints_checklist else printing_aside(),
        planned(given.get("experiment"), options, load, given["check"]) as first,
    ):
        plan = settle(first)
        if given["dry_run"]:
            ahead = prompts.added_to(forecast(plan, find_gaps(plan)))
            notes = [
                "The efforts and the controls are guesses until each method has been tried. One "
                "that cannot serve a model is counted here, and left out then."
            ]
            page = forecast_page("A comparison", ahead, notes * plan.is_guess)
            rows = [asdict(row) for row in ahead.rows]
            print_result = partial(show, form, page, forecast_data(ahead), rows)
        elif given["fetch"]:
            fetch_plan(plan, checklist)
            print_result = partial(tell, checklist, form)
        else:
            scope = Scope(True, given["random_weights"], given["size"], bool(given["dtype"]))
            here = check_plan(plan, checklist, scope, has_device=True)
            print_result = partial(tell, checklist, form, scope, here and forecast_data(here))
    print_result()


def run_or_rehearse(given: dict[str, Any], options: dict[str, Any]) -> None:
    """`given` has the command's options, and `options` the keywords of `compare`."""
    from oracle_repro.comparison import planned, run_comparison, tracebacks
    from oracle_repro.engine.work import Work
    from oracle_repro.engine.workers import is_first_worker
    from oracle_repro.output.compared.page import comparison_page
    from oracle_repro.output.compared.result import flat_records
    from oracle_repro.output.notes import work_done
    from oracle_repro.output.samples import samples_page
    from oracle_repro.reproduce import check_complete

    is_rehearsal = check_modes(given, form := chosen_format(given["form"], given["json_output"]))
    work = Work(progress_bar, say, quiet_libraries)
    if not is_first_worker():
        warnings.simplefilter("ignore")
        work = Work(will_load=quiet_libraries)
    if is_rehearsal:
        return rehearse(given, options, form) if is_first_worker() else None
    with printing_aside(), planned(given.get("experiment"), options) as plan:
        comparison, result = run_comparison(plan, work)
    if not is_first_worker():
        return None
    data, lines = comparison.data, "\n".join(tracebacks(comparison)).splitlines()
    for line in [*lines, *work_done(result)]:
        say(line)
    if given["samples"]:
        rows = comparison.samples
        show(form, samples_page(data["answer"], rows, data["note"]), {"samples": rows}, rows)
    else:
        page = comparison_page(data, given["details"])
        if form == "terminal" and plan.request.seeds == 1:
            page.append("With --seeds 2 or more, this also shows each prompt's diversity.")
        show(form, page, data, flat_records(data))
    return check_complete(result)
