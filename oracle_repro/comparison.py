"""Runs a comparison from start to end. The command line and Python both come through here."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from oracle_repro.comparing.planning import ComparisonPlan, Load, first_plan, read_prompts, settle
from oracle_repro.comparing.request import make_request
from oracle_repro.engine.check.checklist import Checklist
from oracle_repro.engine.check.run import check_plan
from oracle_repro.engine.check.trials import Scope
from oracle_repro.engine.crew.starting import crew_for
from oracle_repro.engine.run import Result, run
from oracle_repro.engine.store.files import key_of, nearest_folder
from oracle_repro.engine.survey import find_gaps
from oracle_repro.engine.work import Work
from oracle_repro.engine.workers import is_first_worker
from oracle_repro.errors import (
    FailureWarning,
    InputError,
    NonFiniteGradientError,
    PluginError,
    UnsupportedPipelineError,
    warn,
)
from oracle_repro.models.families import using_families
from oracle_repro.output.compared.page import failures
from oracle_repro.output.compared.records import comparison_data, comparison_samples
from oracle_repro.output.compared.result import Comparison
from oracle_repro.output.compared.stored import comparison_fields, note_comparison
from oracle_repro.output.terminal import progress_bar, say
from oracle_repro.plugins.blame import blaming
from oracle_repro.progress import quiet_libraries

# One row or metric fails with these, and the others can still run.
PASSABLE = (PluginError, UnsupportedPipelineError, NonFiniteGradientError)


@contextmanager
def planned(
    file: Any, options: dict[str, Any], load: Load = read_prompts, will_run: bool = True
) -> Iterator[ComparisonPlan]:
    """Inside, paths start from the experiment file's folder. A lent pipeline is put back after."""
    request, folder = make_request(file, options)
    with chdir(folder), using_families(request.families), ExitStack() as undo:
        if request.plot and not os.access(nearest_folder(request.plot), os.W_OK):
            raise InputError(f"Cannot write the plot {request.plot}; choose another place.")
        crew = undo.enter_context(crew_for(request.cluster, request.workers, request.device, say))
        with blaming():  # a plug-in may fail as it is built or asked for its defaults
            plan = first_plan(request, load, will_run, crew)
        for lent in filter(None, (variant.listing.lent for variant in plan.variants.values())):
            undo.callback(lent.restore)
        yield plan


def run_comparison(first: ComparisonPlan, work: Work) -> tuple[Comparison, Result]:
    """Makes only what the store lacks."""
    plan = settle(first)
    if not plan.is_miniature and any(gaps.images for gaps in find_gaps(plan)):
        work.will_load()
        check_plan(plan, checklist := Checklist(work.say, PASSABLE), Scope(), has_device=True)
        checklist.raise_problems("No image was made.")
    if plan.is_guess or any(arm.is_opaque for arm in first.arms):
        plan = settle(first, work)
    result = run(plan, work)
    comparison = Comparison(data := comparison_data(plan, result), comparison_samples(plan, result))
    if is_first_worker():
        note_comparison(plan, data)
        if path := plot_path(plan):
            try:
                comparison.plot(path)
            except OSError as error:  # the tables must not be lost over it
                warn(f"Cannot write the plot {path} ({error.strerror}).", UserWarning)
            else:
                comparison.data["plot"] = str(path)
                work.say(f"The plot is {path}")
    return comparison, result


def plot_path(plan: ComparisonPlan) -> Path | None:
    """A sweep and several budgets are plotted unasked, into the store."""
    if (request := plan.request).plot:
        return request.plot.absolute()
    if (request.sweep or request.budget[1:]) and not plan.store.is_read_only:
        return plan.store.root / "plots" / f"{key_of(comparison_fields(plan))[:12]}.png"
    return None


def tracebacks(comparison: Comparison) -> list[str]:
    """The first of each row and each metric."""
    found = {
        (x["metric"] or x["label"]): x["traceback"] for x in comparison.lost[::-1] if x["traceback"]
    }
    return list(dict.fromkeys(reversed(found.values())))


def compare(
    file: str | os.PathLike[str] | None = None, /, *, progress: bool = True, **options: Any
) -> Comparison:
    """Run methods from the same seeds, score them alike, and find their differences.

    A method that fails gets a `FailureWarning` and its records in `lost`, and the others go on.
    Wherever a list is taken, one item may stand alone. A dictionary names its items.

    Args:
        file: An experiment in TOML, with the keywords below. Those given here replace its own.
        progress: Show progress bars and the check's lines on standard error.

    Keyword Args:
        methods: Names such as "oracle(eta=0.01)" or "mine.py:antithetic", functions or `Method`s.
        models: Names, hub ids, folders, pipelines, or functions that return one. By default
            "mini-sdxl".
        prompts: A set's name or a file, or several; or a list of texts. For a miniature, the
            default is "shapes". `column` picks a file's column, and `limit` keeps the first ones.
        metrics: Names, functions of (images, prompts), or subclasses of `Metric`. The first leads.
        families: Subclasses of `Model`, for pipelines of another kind.
        against: The method that gains are over. By default "gaussian".
        budget: The runs that each method may spend on one image, or a list of them.
        sweep: One setting and its values, as {"eta": [0.01, 0.1]}.
        controls: False leaves out Gaussian noise, the random turns and best-of-n.
        seeds: The images for each prompt and method, or a number for each model. By default 1.
        num_inference_steps, guidance_scale, negative_prompt, true_cfg_scale, height, width: As for
            a pipeline.
        dtype, device, batch_size: How the models run.
        offload: Keep each network on the CPU until it is called, to fit a smaller GPU.
        cluster: A Dask client, or its scheduler's address, whose workers do the work.
        workers: The number of workers to start here instead, each on a GPU or on its own cores.
        store: The folder that keeps all work. By default "outputs/store".
        plot: A .png, .pdf or .svg file to write.
    """
    with ExitStack() as stack:
        work = Work(will_load=lambda: stack.callback(quiet_libraries()))
        if progress and is_first_worker():
            work = replace(work, progress=progress_bar, say=say)
        comparison, _ = run_comparison(stack.enter_context(planned(file, options)), work)
    if comparison.lost:
        warn("\n".join([*failures(comparison.data), *tracebacks(comparison)]), FailureWarning)
    return comparison
