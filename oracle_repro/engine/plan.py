"""From an experiment to the samples that it needs, and their places in a store."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import torch

from oracle_repro.engine.crew.local import Crew
from oracle_repro.engine.experiment import Experiment, Setup
from oracle_repro.engine.order import Order, Sample
from oracle_repro.engine.statistics import TAIL
from oracle_repro.engine.store import Store
from oracle_repro.engine.store.editions import Editions
from oracle_repro.engine.store.files import Record, key_of
from oracle_repro.engine.store.samples import Stored, prompt_name
from oracle_repro.engine.store.scores import Scored
from oracle_repro.engine.store.shelf import Shelf
from oracle_repro.errors import InputError
from oracle_repro.fingerprint import fingerprint
from oracle_repro.methods.base import Gauge, Method
from oracle_repro.metrics.base import Metric
from oracle_repro.models.base import Model
from oracle_repro.models.catalogue import Listing, model_identity
from oracle_repro.models.traits import Traits
from oracle_repro.plugins.ownership import is_built_in
from oracle_repro.prompts.prompt import Prompt


def seeds_for(prompts: Sequence[Prompt], repeat: int) -> list[int]:
    """Each prompt has its own seeds, and so has each copy of a repeated one. Shared noise would
    tie prompts together, and the intervals take them to be independent."""
    seen: Counter[str] = Counter()
    seeds = []
    for prompt in prompts:
        copy = f".{seen[prompt.text]}" if seen[prompt.text] else ""
        digest = hashlib.sha256(f"{repeat}{copy} {prompt.text}".encode()).digest()
        seeds.append(int.from_bytes(digest[:4]))  # torch's generator reads only 32 bits
        seen[prompt.text] += 1
    return seeds


def some_of(prompts: Sequence[Prompt], count: int | None) -> frozenset[str]:
    """The texts of so many prompts. A file may be sorted by topic, so they are chosen by their
    hashes, and a smaller choice is part of a larger one."""
    texts = {prompt.text for prompt in prompts}
    return frozenset(sorted(texts, key=key_of)[:count] if count else texts)


@dataclass(frozen=True, eq=False)
class Arm:
    """One row of an experiment, on one of its models and one of its prompt sets."""

    plan: "Plan"
    model: str
    prompt_set: str
    row: str
    traits: Traits
    setup: Setup  # with the model's defaults filled in, as are the method's
    method: Method
    metrics: list[str]  # those that can score these prompts
    texts: frozenset[str]  # of the prompts that it runs on

    @property
    def name(self) -> tuple[str, str, str]:
        return self.model, self.prompt_set, self.row

    @cached_property
    def prompts(self) -> list[Prompt]:
        return [x for x in self.plan.experiment.prompts[self.prompt_set] if x.text in self.texts]

    @cached_property
    def timed(self) -> frozenset[str]:
        """The texts of the prompts whose samples give its column of seconds."""
        return some_of(self.prompts, self.plan.experiment.timed_alone)

    def is_drawn_alone(self, sample: Sample) -> bool:
        return bool(self.plan.experiment.timed_alone) and sample.prompt.text in self.timed

    @cached_property
    def listing(self) -> Listing:
        return self.plan.experiment.listing(self.model)

    @property
    def recipe(self) -> str:
        return recipe.hash if (recipe := self.plan.experiment.rows[self.row].recipe) else ""

    @property
    def runs_plugin(self) -> bool:
        """Whether its method or its model's family is a user's own."""
        return bool(self.recipe) or not is_built_in(self.listing.family or Model)

    @property
    def is_opaque(self) -> bool:
        """Whether its samples may depend on something that no key can hold."""
        return self.runs_plugin or self.listing.lent is not None

    @cached_property
    def order(self) -> Order:
        own = self.model, self.listing, self.traits, self.setup, self.row, self.method
        batches = self.plan.experiment.batch_size, self.plan.experiment.fits_memory
        offload = self.plan.experiment.offload
        return Order(*own, bool(self.recipe), self.runs_plugin, *batches, offload)

    @cached_property
    def wider_order(self) -> Order:
        return replace(self.order, wider=True)

    @cached_property
    def builds_on(self) -> "Arm | None":
        """The row whose results its method would otherwise make again."""
        if (wanted := self.method.builds_on()) is None:
            return None
        settings = wanted.on(self.traits).settings()
        beside = (arm for arm in self.plan.arms if arm.name[:2] == self.name[:2] and not arm.recipe)
        alike = (arm for arm in beside if type(arm.method) is type(wanted))
        return next((arm for arm in alike if arm.method.settings() == settings), None)

    @property
    def seeds(self) -> int:
        on_group = self.plan.seeds_on((self.model, self.prompt_set))
        return on_group if self.comes_first else self.plan.experiment.seeds_of(self.model)

    @property
    def size(self) -> int:
        return len(self.prompts) * self.seeds

    @property
    def comes_first(self) -> bool:
        """These rows answer the main question, so they do not wait for the others."""
        return self.row in (self.plan.experiment.reference, self.plan.experiment.focus)

    def batches(self) -> list[list[Sample]]:
        every = (x for each in self.plan.batches[self.prompt_set][: self.seeds] for x in each)
        own = ([sample for sample in batch if sample.prompt.text in self.texts] for batch in every)
        return list(filter(None, own))

    def samples(self) -> Iterator[Sample]:
        return (sample for batch in self.batches() for sample in batch)

    @property
    def fields(self) -> Record:
        """All that its samples depend on, but for their prompts, their seeds and the code."""
        method = self.method
        own = {"settings": method.departures(self.traits), "checkpoints": method.checkpoints()}
        return {
            "model": self.listing.identity or model_identity(self.model),
            **self.setup.given(),
            "method": method.id + self.recipe,
        } | own

    @cached_property
    def shelf(self) -> Shelf:
        store, sources = self.plan.store, [x for m in self.method.scorers for x in m.sources]
        # Two such rows may differ in what no key holds, so they share nothing without an audit.
        code = (
            store.once + key_of([self.model, self.row])[:8]
            if self.is_opaque
            else fingerprint(sources)
        )
        return store.shelf(self.fields, self.method.settings(), code)

    def stored(self, samples: Iterable[Sample] = (), hopeful: bool = False) -> list[Stored]:
        """Those of the samples, by default all of its own, that the store has."""
        found = (self.shelf.samples.get(s.name, hopeful) for s in samples or self.samples())
        return [stored for stored in found if stored]

    def scores(self, name: str) -> Editions[Scored]:
        return self.shelf.scores(*self.plan.scorers[name])

    def unscored(self, name: str, samples: list[Stored], hopeful: bool = False) -> list[Stored]:
        if (gauge := self.plan.gauges.get(name)) and gauge.of_change:
            samples = [sample for sample in samples if sample.record["moved"]]
        scores = self.scores(name)
        absent = [sample for sample in samples if scores.get(sample.id, hopeful) is None]
        return [sample for sample in absent if self.plan.can_score(name, sample.prompt)]

    def due(self, name: str) -> int:
        """How many of its samples a metric or a gauge can score."""
        return self.seeds * sum(self.plan.can_score(name, prompt) for prompt in self.prompts)


@dataclass(frozen=True, eq=False)
class Plan:
    experiment: Experiment
    device: torch.device
    store: Store
    faults: dict[str, InputError] = field(default_factory=dict, init=False)
    hired: Crew | None = field(default=None, kw_only=True)  # or else this process does the work

    @cached_property
    def crew(self) -> Crew:
        return self.hired or Crew(self.device)

    def seeds_on(self, group: tuple[str, str]) -> int:
        """Of the reference and the focus, on one model and prompt set."""
        return self.experiment.more_seeds.get(group, self.experiment.seeds_of(group[0]))

    def tails(self, place: Any) -> tuple[float, float]:
        """Of a cell's interval, and of the one that is corrected for the cells beside it."""
        return TAIL, TAIL

    @cached_property
    def batches(self) -> dict[str, list[list[list[Sample]]]]:
        """By prompt set and repeat. They do not depend on what is stored, so a rerun rounds as a
        first run does."""
        found: dict[str, list[list[list[Sample]]]] = {}
        size = self.experiment.batch_size
        most = max([self.experiment.seeds, *self.experiment.more_seeds.values()])
        for name, prompts in self.experiment.prompts.items():
            found[name], stems = [], list(map(prompt_name, prompts))
            for repeat in range(most):
                parts = zip(prompts, seeds_for(prompts, repeat), stems, strict=True)
                row = [Sample(prompt, seed, f"{stem}-{seed}") for prompt, seed, stem in parts]
                found[name].append([row[n : n + size] for n in range(0, len(row), size)])
        return found

    def metric(self, name: str) -> Metric:
        """A new instance, so that its network goes when it does."""
        return self.experiment.metric_classes[name](self.device, torch.float32)

    @cached_property
    def gauges(self) -> dict[str, Gauge]:
        return {gauge.name: gauge for gauge in self.experiment.gauges}

    @cached_property
    def scorers(self) -> dict[str, tuple[Record, str]]:
        """For each metric and gauge: the fields of its key, and its fingerprint."""

        def code(scorer: Metric | Gauge, sources: Iterable[str] = ()) -> str:
            return fingerprint(sources=sources) if is_built_in(type(scorer)) else self.store.once

        found = {name: ({"gauge": name}, code(gauge)) for name, gauge in self.gauges.items()}
        for metric in map(self.metric, self.experiment.metric_classes):
            recipe = self.experiment.recipes.get(metric.name, "")
            fields: Record = {"metric": metric.name + recipe, "dtype": str(metric.dtype)}
            fields |= {"version": metric.version, "checkpoints": metric.checkpoints()}
            found[metric.name] = fields, code(metric, metric.sources)
        return found

    @cached_property
    def idle_metrics(self) -> dict[str, Metric]:
        """These only answer questions, and so never load a network."""
        return {name: self.metric(name) for name in self.experiment.metric_classes}

    def can_score(self, name: str, prompt: Prompt) -> bool:
        return name in self.gauges or not self.idle_metrics[name].fault(prompt)

    def unfit(self, what: str, metrics: Iterable[Metric], prompts: list[Prompt]) -> bool:
        try:
            for metric in metrics:
                metric.check(prompts * min(self.experiment.seeds, 2))
        except InputError as error:
            self.faults[f"Not run: the {what}. {error}"] = error
            return True
        return False

    @cached_property
    def arms(self) -> list[Arm]:
        experiment, kinds, arms = self.experiment, self.experiment.metric_classes, []
        for (model, setup), prompts in product(experiment.models.items(), experiment.prompts):
            # A column can do without the prompts that its metric cannot read. A method cannot.
            every = experiment.prompts[prompts]
            metrics = [
                name
                for name, metric in self.idle_metrics.items()
                if not self.unfit(f"metric {name}", [metric], metric.readable(every))
            ]
            if kinds and not metrics:
                raise list(self.faults.values())[-1]
            traits = experiment.listing(model).traits
            assert traits  # the experiment has checked that
            filled = setup.model_copy(
                update={k: getattr(traits, k, v) for k, v in setup if v is None}
            )
            for name, row in experiment.rows.items():
                if row.models is not None and model not in row.models:
                    continue
                method, texts = row.on(model).on(traits), some_of(every, row.subset)
                if not self.unfit(f"method {name}", method.scorers, every):
                    arms.append(
                        Arm(self, model, prompts, name, traits, filled, method, metrics, texts)
                    )
        return arms

    @property
    def stages(self) -> tuple[list[Arm], list[Arm]]:
        """The arms that come first, and the rest."""
        first = [arm for arm in self.arms if arm.comes_first]
        return first, [arm for arm in self.arms if not arm.comes_first]

    @property
    def left_out(self) -> list[str]:
        """Why a row or a column cannot be run, or a column not on every prompt."""
        sets = self.experiment.prompts
        used = {(n, arm.prompt_set): sets[arm.prompt_set] for arm in self.arms for n in arm.metrics}
        omissions = (self.idle_metrics[name].omission(own) for (name, _), own in used.items())
        return [*self.faults, *filter(None, omissions)]

    @property
    def metrics(self) -> list[str]:
        """Those that some arm is scored by."""
        return list(dict.fromkeys(name for arm in self.arms for name in arm.metrics))

    @property
    def first_rows(self) -> str:
        rows = (arm.row for arm in self.arms if arm.comes_first)
        return " and ".join(self.experiment.rows[row].label for row in dict.fromkeys(rows))

    def checkpoints(self) -> dict[str, list[str]]:
        return {name: self.metric(name).checkpoints() for name in self.metrics}
