"""What a table would make, download and take. It writes and downloads nothing."""

from dataclasses import dataclass

import torch

from oracle_repro.backbones.loading import is_downloaded
from oracle_repro.backbones.models import MODELS
from oracle_repro.downloads.fetch import is_here
from oracle_repro.downloads.sources import SOURCES
from oracle_repro.experiments.definitions import SECONDS, Table
from oracle_repro.experiments.plan import Options, Plan, make_plan, select
from oracle_repro.experiments.store import Store
from oracle_repro.experiments.survey import Gaps, find_gaps, metrics_to_load
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.registry import PROMPT_SETS, load_prompts


@dataclass(frozen=True)
class Pending:
    model: str
    prompts: str
    method: str
    images_to_make: int
    images_stored: int
    scores_to_make: int
    seconds: float


@dataclass(frozen=True)
class Forecast:
    plan: Plan
    rows: list[Pending]
    downloads: dict[str, int]  # megabytes, by name
    damaged: list[str]

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)


def prompts_or_blanks(name: str, downloads: dict[str, int]) -> list[Prompt]:
    """A set that is not here yet still has a known size."""
    named = PROMPT_SETS.get(name.lower())
    if named is None or named.is_here():
        return load_prompts(name)
    downloads[named.source] = SOURCES[named.source].megabytes
    spec = {"tag": "colors", "include": [{"class": "cat", "count": 1, "color": "red"}]}
    return [Prompt(f"unknown {number}", spec) for number in range(named.size)]


def estimate_seconds(store: Store, gaps: Gaps) -> float:
    """From counts of the denoiser's passes; or, for the noise, from this row's own stored times."""
    line, pass_seconds = gaps.line, MODELS[gaps.line.model].pass_seconds
    branches, steps = 1 + (line.setup.guidance_scale > 1), line.setup.num_inference_steps
    noise = pass_seconds * line.method.passes(steps, branches)
    if 0 < gaps.missing["latents"] < line.size:
        entries = (store.read("latents", sample.key) for sample in line.samples())
        times = [entry.record[SECONDS] for entry in entries if entry]
        noise = sum(times) / len(times)
    return (
        gaps.missing["latents"] * noise + gaps.missing["images"] * pass_seconds * steps * branches
    )


def forecast(table: Table, scale: str, options: Options) -> Forecast:
    downloads: dict[str, int] = {}
    sets = {
        name: prompts_or_blanks(name, downloads) for name in select(table, scale, options).prompts
    }
    plan = make_plan(table, scale, options, torch.device("cpu"), sets)
    store, rows = Store(options.store), []
    for gaps in find_gaps(plan, store):
        line, images = gaps.line, gaps.missing["images"]
        sources = [*line.method.needs(line.prompts)] if gaps.missing["latents"] else []
        sources += [
            s for m in metrics_to_load(plan, gaps) for s in plan.metric(m).needs(line.prompts)
        ]
        downloads |= {name: SOURCES[name].megabytes for name in sources if not is_here(name)}
        if "images" in gaps.batches and not is_downloaded(line.model, line.setup.dtype):
            downloads[line.model] = MODELS[line.model].megabytes
        scores = sum(gaps.missing[metric] for metric in line.metrics)
        counts = (images, line.size - images, scores, estimate_seconds(store, gaps))
        rows.append(Pending(line.model, line.prompt_set, line.row, *counts))
    return Forecast(plan, rows, downloads, sorted(map(str, store.damaged)))
