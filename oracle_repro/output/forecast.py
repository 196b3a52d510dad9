"""What a dry run says."""

from collections.abc import Iterator
from datetime import timedelta

from oracle_repro.devices import size
from oracle_repro.engine.forecast import Forecast
from oracle_repro.output.pages import Grid, Page
from oracle_repro.output.wording import listed


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def estimate(forecast: Forecast) -> Iterator[str]:
    if untimed := forecast.untimed:
        yield f"There is no estimate of the time for {listed(untimed)}; --check measures it."
    else:
        yield (
            f"Estimated time: {duration(forecast.seconds)} on {forecast.machine}, without scoring"
            f"{' or offloading' * forecast.plan.experiment.offload}. "
            "It is a rough figure from counts of network passes, or a row's own stored times."
        )
    first = f"{forecast.plan.first_rows} will come first, in {duration(forecast.answer_seconds)}. "
    is_staged = bool(forecast.plan.experiment.focus) and forecast.answer_seconds < forecast.seconds
    yield first * is_staged + f"The store grows by about {size(forecast.store_bytes)}."


def forecast_page(heading: str, forecast: Forecast, notes: list[str]) -> Page:
    plan = forecast.plan
    header = ["Model", "Prompts", "Method", "Images to make", "Stored", "Scores to make", "Time"]
    rows = [
        [r.model, r.prompts, r.method]
        + [f"{n:,}" for n in (r.images_to_make, r.images_stored, r.scores_to_make)]
        + ["unknown" if r.model in forecast.untimed else duration(r.seconds)]
        for r in forecast.rows
    ]
    files = [[name, f"{megabytes:,}"] for name, megabytes in forecast.downloads.items()]
    return [
        heading,
        Grid(f"Dry run, with the store {plan.store.root}", header, rows, labels=3),
        Grid("Downloads", ["Source", "MB, about"], files) if files else "Downloads: none.",
        *(f"Damaged, and so not used: {path}" for path in sorted(plan.store.damaged)),
        *(
            f"Other code stored {r.method} on {r.model}. Up to {r.images_to_audit} images "
            "will be made again, and all of them if those differ."
            for r in forecast.rows
            if r.images_to_audit
        ),
        *plan.left_out,
        *notes,
        *estimate(forecast),
    ]
