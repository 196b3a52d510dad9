"""From a table and the user's options to a plan."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field

from oracle_repro.checks import Checked, one_of
from oracle_repro.devices import dtype_name
from oracle_repro.engine.cells import Place
from oracle_repro.engine.crew.local import Crew
from oracle_repro.engine.experiment import MOST_SEEDS, Setup
from oracle_repro.engine.plan import Plan
from oracle_repro.engine.statistics import TAIL
from oracle_repro.engine.store import DEFAULT_STORE, Store
from oracle_repro.engine.workers import worker_device
from oracle_repro.errors import InputError, choose
from oracle_repro.methods.oracle.settings import READINGS
from oracle_repro.metrics.registry import METRICS
from oracle_repro.paper.definitions import FIRST_LOOK, LATER_LOOK, ONLY_LOOK, Protocol, Table
from oracle_repro.paper.names import GAUSSIAN, ORACLE, PAPER
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.registry import PROMPT_SETS, load_prompts

TIMED_ALONE = 16  # prompts of each set, since the paper's seconds are those of single images


class Options(Checked):
    """What a user can change. Left alone, they give the table's own protocol."""

    models: Sequence[str] = ()
    prompts: Sequence[str] = ()  # names or files
    column: str | None = None  # of those files
    methods: Sequence[str] = ()
    metrics: Sequence[str] = ()
    reading: Annotated[str, one_of("reading", READINGS)] = "paper"
    limit: int | None = Field(default=None, ge=1, le=10**9)
    all_prompts: bool = False  # even for a row that has a subset
    seeds: int | None = Field(default=None, ge=1, le=MOST_SEEDS)
    dtype: str | None = None
    batch_size: int | None = Field(default=None, ge=1, le=4096)
    device: str | None = None
    offload: bool = False
    cluster: Any = None
    workers: int | None = Field(default=None, ge=1, le=1024)
    store: Path = DEFAULT_STORE
    decide: bool = False
    hours: float | None = Field(default=None, ge=0, le=10**5)

    def model_post_init(self, _: Any) -> None:
        if self.column is not None and all(name.lower() in PROMPT_SETS for name in self.prompts):
            raise InputError("--column is for a file of your own; name one with --prompts.")

    def bar_to_seeds(self, own: Protocol, scale: str) -> str | None:
        """Why a run with these options cannot add seeds until it is decided, if it cannot."""
        if self.seeds is not None:
            return "leave out --seeds, which fixes their number"
        if self.methods and ORACLE not in self.methods:
            return "add --method oracle, whose gains give the verdict"
        if scale != PAPER:
            return None if self.decide else "a miniature gets them only with --decide"
        if self.limit or {name.lower() for name in self.prompts} - set(own.prompts):
            return "that needs the table's own prompt sets, whole and without --limit"
        return None

    def read(self, name: str) -> list[Prompt]:
        return load_prompts(name, column=None if name in PROMPT_SETS else self.column)


@dataclass(frozen=True, eq=False)
class TablePlan(Plan):
    table: Table
    scale: str
    options: Options
    protocol: Protocol  # as it will be run
    set_sizes: dict[str, int]  # before any limit

    @property
    def own(self) -> Protocol:
        return self.table.protocols[self.scale]

    @property
    def family_sizes(self) -> Counter[str]:
        return self.table.family_sizes[self.scale]

    @property
    def adds_seeds(self) -> bool:
        """Whether the run goes on in rounds, where the first leaves it undecided."""
        return not self.options.bar_to_seeds(self.own, self.scale)

    def look(self, models: Collection[str]) -> float:
        """The part of the error rate that this round may spend on these models' numbers."""
        if any(model in models for model, _ in self.experiment.more_seeds):
            return LATER_LOOK
        return FIRST_LOOK if self.adds_seeds else ONLY_LOOK

    def tails(self, place: Place) -> tuple[float, float]:
        look = self.look([place.model]) if place.method in (GAUSSIAN, ORACLE) else ONLY_LOOK
        # Seeds that were added because of what was seen would bias a plain interval too.
        plain = TAIL * look if look == LATER_LOOK else TAIL
        return plain, self.table.tail(self.scale, place, look)

    def with_seeds(self, multiples: dict[str, int]) -> "TablePlan":
        """`multiples` are of the table's own seeds, by model."""
        grown = {model: n * self.protocol.seeds for model, n in multiples.items() if n > 1}
        more = {(model, name): grown[model] for model in grown for name in self.protocol.prompts}
        return replace(self, experiment=self.experiment.model_copy(update={"more_seeds": more}))

    @property
    def partial(self) -> bool:
        """Cut down or changed. More seeds, more prompts and another batch size are neither."""
        own, sets = self.own, self.experiment.prompts
        is_enough = self.options.decide and not self.options.methods  # for a verdict
        rows = own.rows if is_enough else {name: own.rows[name] for name in self.protocol.rows}
        same = replace(self.protocol, seeds=own.seeds, batch_size=own.batch_size, rows=rows)
        whole = all(len(sets[name]) == size for name, size in self.set_sizes.items())
        cut = self.protocol.seeds < own.seeds or not whole or bool(self.left_out)
        return cut or same != own or self.options.reading != "paper"

    @property
    def subsets(self) -> list[str]:
        """A sentence on each row that leaves prompts out."""
        cut = {x.row for x in self.arms if x.prompts != self.experiment.prompts[x.prompt_set]}
        return [
            f"{row.label} runs on {row.subset} prompts of each set, since none of its numbers can "
            "be compared with the paper's. Its gains are over Gaussian noise on those prompts. "
            "--all-prompts runs it on all."
            for name, row in self.protocol.rows.items()
            if name in cut
        ]

    @property
    def fitted_budgets(self) -> list[str]:
        notes = []
        for row in (row for row in self.protocol.rows.values() if row.fitted):
            budgets = (
                f"{', '.join(f'{name} = {value}' for name, value in settings.items())} on {model}"
                for model, settings in row.fitted.items()
                if model in self.protocol.models
            )
            notes.append(
                f"The paper does not state {row.label}'s budget, so it is fitted to the time that "
                f"this table prints: {'; '.join(budgets)}."
            )
        return notes


def subset(what: str, wanted: Sequence[str], available: dict[str, Any]) -> dict[str, Any]:
    for name in wanted:
        choose(what, name, available)
    return {name: value for name, value in available.items() if name in wanted or not wanted}


def select(table: Table, scale: str, options: Options) -> Protocol:
    """The table's protocol, with the options checked and applied."""
    own, where = table.protocols[scale], f"in Table {table.number} called"
    models = subset(f"model {where}", options.models, own.models)
    if options.dtype is not None:
        dtype: dict[str, Any] = {"dtype": dtype_name(options.dtype)}
        models = {model: Setup(**dict(setup) | dtype) for model, setup in models.items()}
    names = (name.lower() if name.lower() in PROMPT_SETS else name for name in options.prompts)
    sources = dict.fromkeys(name for name in own.columns.values() if name in METRICS)
    dropped = sources.keys() - subset(f"metric {where}", options.metrics, sources).keys()
    methods = options.methods or [ORACLE] * options.decide  # no baseline bears on the verdict
    prompts = list(dict.fromkeys(names)) or own.prompts
    if (options.decide or options.hours is not None) and (bar := options.bar_to_seeds(own, scale)):
        flag = "--decide" if options.decide else "--hours"
        raise InputError(f"{flag} is for adding seeds until a verdict; {bar}.")
    # Every gain is over Gaussian noise.
    rows = subset(f"method {where}", methods and [GAUSSIAN, *methods], own.rows)
    if options.all_prompts:
        rows = {name: row.model_copy(update={"subset": None}) for name, row in rows.items()}
    return replace(
        own,
        columns={column: name for column, name in own.columns.items() if name not in dropped},
        models=models,
        prompts=prompts,
        rows=rows,
        seeds=options.seeds or own.seeds,
        batch_size=options.batch_size or own.batch_size,
    )


def table_device(scale: str, name: str | None, instead: str = "pass --mini") -> torch.device:
    device = worker_device(name)
    if scale == PAPER and device.type == "cpu" and name is None:
        raise InputError(f"There is no GPU here, and the paper's models need one; {instead}.")
    return device


def caller_device(scale: str, options: Options, crew: Crew | None) -> torch.device:
    """The caller of a cluster needs no GPU."""
    return worker_device(None) if crew and crew.is_remote else table_device(scale, options.device)


def plan_table(
    table: Table,
    scale: str,
    options: Options,
    device: torch.device | None = None,
    read: Callable[[str], list[Prompt]] | None = None,
    crew: Crew | None = None,
) -> TablePlan:
    protocol = select(table, scale, options)
    device = device or caller_device(scale, options, crew)
    sets = {name: (read or options.read)(name) for name in protocol.prompts}
    cut = {name: prompts[: options.limit] for name, prompts in sets.items()}
    sizes = {name: len(prompts) for name, prompts in sets.items()}
    experiment, store = protocol.experiment(cut, options.reading), Store(options.store)
    changes: dict[str, Any] = {"offload": options.offload}
    if scale == PAPER and not options.batch_size:
        # Tables share rows, so those that print no seconds draw the same samples alone too.
        changes |= {"fits_memory": True, "timed_alone": TIMED_ALONE}
    experiment = experiment.model_copy(update=changes)
    return TablePlan(experiment, device, store, table, scale, options, protocol, sizes, hired=crew)
