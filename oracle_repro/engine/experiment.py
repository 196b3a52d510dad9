"""What is to be compared: models × prompts × methods × metrics."""

from functools import cached_property
from typing import Annotated, Any

from pydantic import Field, InstanceOf

from oracle_repro.checks import Checked, one_of
from oracle_repro.devices import DTYPES
from oracle_repro.engine.names import ANGLE, NORM, SECONDS
from oracle_repro.errors import InputError, choose
from oracle_repro.methods.base import Gauge, Method
from oracle_repro.methods.registry import load_method
from oracle_repro.metrics.base import Metric
from oracle_repro.metrics.registry import metric_class
from oracle_repro.models.catalogue import MODELS, Listing, find_model
from oracle_repro.plugins.ownership import is_built_in
from oracle_repro.plugins.recipe import Recipe
from oracle_repro.prompts.prompt import Prompt

MOST_SEEDS = 1000


class Setup(Checked):
    """How one model is run. None is the model's own default."""

    num_inference_steps: int | None = Field(default=None, ge=1, le=10_000)
    guidance_scale: float | None = Field(default=None, ge=0, le=1000)
    dtype: Annotated[str, one_of("dtype", DTYPES)] = "float32"
    height: int | None = Field(default=None, exclude=True)
    width: int | None = Field(default=None, exclude=True)
    negative_prompt: str | None = Field(default=None, exclude=True)
    true_cfg_scale: float | None = Field(default=None, ge=0, le=1000, exclude=True)

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self if value is not None}


class Row(Checked):
    """One method with its settings."""

    label: str
    method: Any  # whatever `load_method` takes
    settings: dict[str, Any] = {}
    fitted: dict[str, dict[str, Any]] = {}  # by model: further settings, where they differ
    models: list[str] | None = Field(default=None, exclude=True)  # if it is not run on all
    against: str | None = Field(default=None, exclude=True)  # its reference, if it has its own
    subset: int | None = None  # the prompts of each set that it runs on, if not all
    start: dict[str, Any] = Field(default={}, exclude=True)  # stands in for a setting to be fitted
    # For a forecast: the runs that it will spend, while its effort is not yet fitted to them.
    unfitted: float | None = Field(default=None, exclude=True)

    @cached_property
    def loaded(self) -> Method:
        return load_method(self.method, **self.start | self.settings)

    @cached_property
    def recipe(self) -> Recipe | None:
        """Of a plug-in. It is taken once, since running the plug-in may change its variables."""
        return Recipe(*parts) if (parts := self.loaded.own_parts()) else None

    def on(self, model: str) -> Method:
        return self.loaded.changed(**self.fitted.get(model, {}) | self.settings)


class Experiment(Checked):
    """Every row is run on every model and prompt set, from the same seeds, and scored alike.

    A row's gain is its score minus the `reference` row's, paired by prompt and seed. The `focus`
    is the row that the experiment is about: it and the reference are finished first, and the other
    rows' times are given as ratios to its own. A table of the paper is an experiment plus claims.

    >>> experiment = Experiment(
    ...     models={"mini-turbo": Setup()},
    ...     prompts={"few": load_prompts("shapes")[:6]},
    ...     rows={
    ...         "gaussian": Row(label="Gaussian", method="gaussian"),
    ...         "mine": Row(label="Antithetic", method=lambda job: -job.initial),
    ...     },
    ...     metrics=["judge"],
    ... )
    >>> result = run(Plan(experiment, torch.device("cpu"), Store(folder)))
    >>> [(cost.method, cost.runs) for cost in result.expenses]
    [('gaussian', 1.0), ('mine', 1.0)]
    """

    models: dict[str, Setup]
    prompts: dict[str, list[Prompt]]
    rows: dict[str, Row]
    metrics: list[Any]  # names, classes or functions, from which each worker makes its own
    listings: dict[str, InstanceOf[Listing]] = {}  # of the models that the catalogue lacks
    gauges: list[Gauge] = []
    shows_angle: bool = False
    categories: dict[str, list[str]] = {}  # by accuracy: the columns that it is shown as
    scales: dict[str, float] = {}  # by metric, where not the metric's own
    reference: str = "gaussian"
    focus: str | None = None
    seeds: int = Field(default=1, ge=1, le=MOST_SEEDS)
    model_seeds: dict[str, int] = {}  # by model, where fewer than `seeds`
    more_seeds: dict[tuple[str, str], int] = {}  # by model and prompts: for reference and focus
    batch_size: int = Field(default=1, ge=1, le=4096)
    fits_memory: bool = False  # a GPU draws as many samples at once as it has room for
    timed_alone: int | None = None  # the prompts of each set that give the seconds, if not all
    offload: bool = False  # a model's idle networks wait on the CPU

    def model_post_init(self, _: Any) -> None:
        for name in (name for name in self.models if self.listing(name).traits is None):
            choose("model", name, MODELS)
        for name in filter(None, (self.reference, self.focus)):
            choose("row", name, self.rows)
        if len(self.metric_classes) < len(self.metrics) or len({*self.sources}) < len(self.sources):
            raise InputError("Two metrics have the same name; give each its own.")

    def listing(self, model: str) -> Listing:
        return self.listings.get(model) or find_model(model)

    def seeds_of(self, model: str) -> int:
        return self.model_seeds.get(model, self.seeds)

    def reference_of(self, row: str) -> str:
        return self.rows[row].against or self.reference

    @cached_property
    def recipes(self) -> dict[str, str]:
        """Of the metrics that are plug-ins."""
        kinds = self.metric_classes.items()
        return {name: Recipe(kind).hash for name, kind in kinds if not is_built_in(kind)}

    @cached_property
    def metric_classes(self) -> dict[str, type[Metric]]:
        return {kind.name: kind for kind in map(metric_class, self.metrics)}

    @property
    def sources(self) -> list[str]:
        of_noise = [NORM, *[ANGLE] * self.shows_angle, SECONDS]
        return [*self.metric_classes, *(gauge.name for gauge in self.gauges), *of_noise]

    @property
    def columns(self) -> dict[str, str]:
        """Each column's source: the metric or gauge of which it may be one category."""
        return {
            column: name for name in self.sources for column in self.categories.get(name, [name])
        }
