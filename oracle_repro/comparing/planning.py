"""From a request to a plan. Budgets and controls depend on what each method does on each model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from oracle_repro.comparing.controls import CONTROLS, Controls, place_of
from oracle_repro.comparing.inputs import (
    Variant,
    metrics_of,
    prompt_sets,
    seeds_of,
    usual_metrics,
    variants_of,
)
from oracle_repro.comparing.request import Request
from oracle_repro.comparing.rows import Entry, entries_of, reference_for
from oracle_repro.engine.crew.local import Crew
from oracle_repro.engine.experiment import Experiment
from oracle_repro.engine.pilot import Pilot, Tried, Unknown
from oracle_repro.engine.plan import Arm, Plan
from oracle_repro.engine.statistics import TAIL
from oracle_repro.engine.store import Store
from oracle_repro.engine.work import Work
from oracle_repro.engine.workers import worker_device
from oracle_repro.errors import InputError, OracleError, UnsupportedPipelineError
from oracle_repro.methods.budget import fit_effort
from oracle_repro.methods.random_rotation import RandomRotation
from oracle_repro.metrics.accuracy import Accuracy
from oracle_repro.metrics.diversity import DIVERSITY, Dinov2Diversity, MiniDiversity
from oracle_repro.models.families import model_for
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.registry import load_prompts
from oracle_repro.prompts.spec import CATEGORIES

MINIATURE_BATCH = 23  # as in the tables, whose samples then round alike
GUESSED_ANGLE = 0.05  # stands in for a method's in a forecast

Load = Callable[[Any, str | None], list[Prompt]]


@dataclass(frozen=True, eq=False)
class ComparisonPlan(Plan):
    request: Request
    variants: dict[str, Variant]
    entries: dict[str, Entry]  # by label
    references: list[Entry]
    controls: dict[tuple[str, str], list[str]] = field(default_factory=dict)  # by model and row
    notes: tuple[str, ...] = ()  # on what is left out
    is_guess: bool = False  # some method is still to be tried

    @property
    def asked(self) -> list[str]:
        """The metrics that can be run, without the one that every comparison adds."""
        return [name for name in self.metrics if name != DIVERSITY]

    @property
    def is_miniature(self) -> bool:
        return all(arm.traits.miniature for arm in self.arms)

    @property
    def left_out(self) -> list[str]:
        return [*self.notes, *super().left_out]

    def is_question(self, arm: Arm) -> bool:
        """Whether its gain is one that the user asked about."""
        is_reference = self.experiment.reference_of(arm.row) == arm.row
        return not (is_reference or self.entries[arm.row].is_control)

    def tails(self, place: Any) -> tuple[float, float]:
        return TAIL, TAIL / max(1, sum(map(self.is_question, self.arms)))

    def with_entries(self, entries: list[Entry], **changes: Any) -> "ComparisonPlan":
        linked = {
            x.row.label: x.with_row(against=x.row.against or reference_for(x, self.references))
            for x in entries
        }
        rows = {label: entry.row for label, entry in linked.items()}
        experiment = self.experiment.model_copy(update={"rows": rows})
        return replace(self, experiment=experiment, entries=linked, **changes)


def device_for(request: Request, variants: dict[str, Variant], needs_one: bool) -> torch.device:
    listings = [variant.listing for variant in variants.values()]
    lent = [model_for(listing.lent.pipe).device for listing in listings if listing.lent]
    if request.device is not None:
        return worker_device(str(request.device))
    device = lent[0] if lent else worker_device(None)
    if needs_one and device.type == "cpu" and any(listing.megabytes for listing in listings):
        raise InputError(
            "There is no GPU here, and a full-size model needs one; try mini-sdxl, or insist with "
            "the device cpu."
        )
    return device


def read_prompts(source: Any, column: str | None) -> list[Prompt]:
    return load_prompts(source, column=column)


def first_plan(
    request: Request, load: Load = read_prompts, will_run: bool = True, crew: Crew | None = None
) -> ComparisonPlan:
    """With the rows that the user named, at their own effort. Nothing is run for this."""
    entries, references = entries_of(request)
    metrics, variants = metrics_of(request.metrics), variants_of(request)
    is_miniature = all(x.listing.traits and x.listing.traits.miniature for x in variants.values())
    if crew and any(variant.listing.lent for variant in variants.values()):
        raise InputError(
            "A pipeline in memory cannot be sent to workers; save it with save_pretrained, and "
            "give its folder as the model."
        )
    if request.offload and any(variant.listing.lent for variant in variants.values()):
        raise InputError(
            "offload is for the models that compare loads; call enable_model_cpu_offload() on "
            "your own pipeline."
        )
    sets, is_remote = prompt_sets(request, is_miniature, load), crew and crew.is_remote
    device = worker_device(None) if is_remote else device_for(request, variants, will_run)
    draws_on = crew.device if crew else device
    every, notes = [prompt for prompts in sets.values() for prompt in prompts], []
    metrics = metrics or metrics_of(usual_metrics(request, is_miniature, every))
    if min((seeds := seeds_of(request, variants)).values()) > 1:
        diversity = MiniDiversity if is_miniature else Dinov2Diversity
        try:
            if will_run:
                diversity(device, torch.float32).prepare(every)
            metrics.append(diversity)
        except OracleError as error:  # nobody asked for it, so it must not stop the run
            notes.append(f"Not run: diversity. {error}")
    accuracies = (kind.name for kind in metrics if issubclass(kind, Accuracy))
    experiment = Experiment(
        models={label: x.setup(request.dtype, draws_on) for label, x in variants.items()},
        listings={label: variant.listing for label, variant in variants.items()},
        prompts=sets,
        rows={entry.row.label: entry.row for entry in entries},
        metrics=metrics,
        shows_angle=True,
        categories={name: [name, *(f"{name}/{tag}" for tag in CATEGORIES)] for name in accuracies},
        reference=references[0].row.label,
        seeds=max(seeds.values()),
        model_seeds=seeds,
        batch_size=request.batch_size or (MINIATURE_BATCH if is_miniature else 1),
        fits_memory=not (request.batch_size or is_miniature),
        offload=request.offload,
    )
    _ = experiment.recipes  # before any plug-in has run
    store = Store(request.store.absolute())
    plan = ComparisonPlan(experiment, device, store, request, variants, {}, references, hired=crew)
    plan = plan.with_entries(entries, notes=tuple(notes))
    if not plan.asked:
        raise next(iter(plan.faults.values()))
    return plan


def cost_by(pilot: Pilot, arm: Arm, method: Any) -> float | None:
    if (tried := pilot(arm, method)) and tried.refusal:
        raise UnsupportedPipelineError(tried.refusal)
    return tried.runs if tried else None


def try_row(entry: Entry, arm: Arm, pilot: Pilot) -> tuple[Entry, Arm, Tried | None]:
    """With its effort fitted to its budget. None where it fails, or there is nothing to learn."""
    row, method = entry.row, entry.row.on(arm.model)
    try:
        if entry.budget and (
            effort := fit_effort(method, entry.budget, partial(cost_by, pilot, arm))
        ):
            entry = entry.with_row(fitted=row.fitted | {arm.model: {method.effort: effort}})
            arm = replace(arm, method=(method := entry.row.on(arm.model)).on(arm.traits))
        is_known = type(method) in CONTROLS and not isinstance(method, RandomRotation)
        return entry, arm, None if is_known else pilot(arm, method)
    except UnsupportedPipelineError as error:
        return entry, arm, Tried(refusal=str(error))
    except Unknown:
        guess = Tried(entry.budget or 1, GUESSED_ANGLE)
        return entry.with_row(unfitted=entry.budget), arm, guess


def settle(plan: ComparisonPlan, work: Work | None = None) -> ComparisonPlan:
    """Fits the budgets, adds the controls, and drops a row from a model that it cannot serve.

    Without `work` it loads nothing, and guesses what the store does not know.
    """
    entries = {label: entry.with_row(models=[]) for label, entry in plan.entries.items()}
    controls: dict[tuple[str, str], list[str]] = {}
    notes, is_guess = list(plan.notes), False

    def run_on(model: str, entry: Entry) -> None:
        entries[entry.row.label] = entry.with_row(models=[*(entry.row.models or ()), model])

    for model in plan.variants:
        arms = list({arm.row: arm for arm in plan.arms[::-1] if arm.model == model}.values())[::-1]
        if not arms:
            continue
        pilot, shown = Pilot(work), work.progress if work else lambda items, *_: items
        try:
            in_turn = shown(arms, len(arms), f"Trying each method on {model}")
            rows = [try_row(entries[arm.row], arm, pilot) for arm in in_turn]
        finally:
            plan.crew.clear()
        is_guess |= pilot.lacked
        refused = {arm.row: tried.refusal for _, arm, tried in rows if tried and tried.refusal}
        served = {entry.method for entry, arm, _ in rows if arm.row not in refused}
        for row, why in refused.items():
            name = row if entries[row].method in served else entries[row].method
            notes.append(f"Not run: {name} on {model}. {why}")
        for entry, *_ in (rows := [each for each in rows if each[1].row not in refused]):
            run_on(model, entry)
        if plan.request.controls:
            found = Controls(rows)
            controls |= {(model, row): labels for row, labels in found.of.items()}
            for label, entry in found.added.items():
                run_on(model, entries.get(label, entry))
    notes = list(dict.fromkeys([*notes, *plan.faults]))
    changes = {"controls": controls, "notes": tuple(notes), "is_guess": is_guess}
    # The sort is stable, so the user's rows keep their order.
    settled = plan.with_entries(sorted(entries.values(), key=place_of), **changes)
    lacks_a_row = {arm.row for arm in settled.arms} < entries.keys()
    if lacks_a_row and not any(map(settled.is_question, settled.arms)):
        raise InputError(" ".join(["None of the methods can run.", *notes]))
    return settled
