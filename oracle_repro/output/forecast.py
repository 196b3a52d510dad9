"""What a dry run says."""

from datetime import timedelta

from oracle_repro.devices import size
from oracle_repro.engine.forecast import Forecast
from oracle_repro.output.pages import Grid, Page
from oracle_repro.output.wording import heading
from oracle_repro.paper.selection import TablePlan


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def forecast_page(plan: TablePlan, forecast: Forecast) -> Page:
    header = ["Model", "Prompts", "Method", "Images to make", "Stored", "Scores to make", "Time"]
    rows = [
        [r.model, r.prompts, r.method]
        + [f"{n:,}" for n in (r.images_to_make, r.images_stored, r.scores_to_make)]
        + [duration(r.seconds)]
        for r in forecast.rows
    ]
    files = [[name, f"{megabytes:,}"] for name, megabytes in forecast.downloads.items()]
    return [
        heading(plan),
        Grid(f"Dry run, with the store {plan.options.store}", header, rows, labels=3),
        Grid("Downloads", ["Source", "MB, about"], files) if files else "Downloads: none.",
        *(f"Damaged, and so not used: {path}" for path in sorted(plan.store.damaged)),
        *(
            f"Other code stored {r.method} on {r.model}. Up to {r.images_to_audit} images "
            "will be made again, and all of them if those differ."
            for r in forecast.rows
            if r.images_to_audit
        ),
        *plan.left_out,
        *plan.fitted_budgets,
        f"Estimated time: {duration(forecast.seconds)} on {forecast.machine}, without scoring. "
        "It is a rough figure from counts of network passes, or a row's own stored times.",
        f"{plan.first_rows} will come first, in {duration(forecast.answer_seconds)}. "
        f"The store grows by about {size(forecast.store_bytes)}.",
    ]
