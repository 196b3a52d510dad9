"""What is to be compared: models × prompts × methods × metrics."""

from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from oracle_repro.checks import Checked, one_of
from oracle_repro.devices import DTYPES
from oracle_repro.errors import InputError, choose
from oracle_repro.methods.base import Gauge, Method
from oracle_repro.methods.registry import load_method
from oracle_repro.metrics.base import Metric
from oracle_repro.metrics.registry import metric_class
from oracle_repro.models.catalogue import MODELS, find_model
from oracle_repro.prompts.prompt import Prompt

MOST_SEEDS = 1000
NORM, SECONDS = "norm", "seconds"  # every experiment has these two columns, both of the noise
OVERALL = "overall"  # the category that is the mean of the others


class Setup(Checked):
    """How one model is run. None is the model's own default."""

    num_inference_steps: int | None = Field(default=None, ge=1, le=10_000)
    guidance_scale: float | None = Field(default=None, ge=0, le=1000)
    dtype: Annotated[str, one_of("dtype", DTYPES)] = "float32"


class Row(Checked):
    """One method with its settings."""

    label: str
    method: Any  # whatever `load_method` takes
    settings: dict[str, Any] = {}
    fitted: dict[str, dict[str, Any]] = {}  # by model: further settings, where they differ

    def on(self, model: str) -> Method:
        return load_method(self.method, **self.fitted.get(model, {}) | self.settings)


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
    gauges: list[Gauge] = []
    categories: dict[str, list[str]] = {}  # by accuracy: the columns that it is shown as
    scales: dict[str, float] = {}  # by metric, where not the metric's own
    reference: str = "gaussian"
    focus: str | None = None
    seeds: int = Field(default=1, ge=1, le=MOST_SEEDS)
    more_seeds: dict[tuple[str, str], int] = {}  # by model and prompts: for reference and focus
    batch_size: int = Field(default=1, ge=1, le=4096)

    def model_post_init(self, _: Any) -> None:
        for name in (name for name in self.models if find_model(name).traits is None):
            choose("model", name, MODELS)
        for name in filter(None, (self.reference, self.focus)):
            choose("row", name, self.rows)
        names = {*self.metric_classes, *(gauge.name for gauge in self.gauges), NORM, SECONDS}
        if len(names) < len(self.metrics) + len(self.gauges) + 2:
            raise InputError("Two metrics have the same name; give each its own.")

    @cached_property
    def metric_classes(self) -> dict[str, type[Metric]]:
        return {kind.name: kind for kind in map(metric_class, self.metrics)}

    @property
    def columns(self) -> dict[str, str]:
        """Each column's source: the metric or gauge of which it may be one category."""
        sources = [*self.metric_classes, *(gauge.name for gauge in self.gauges), NORM, SECONDS]
        return {column: name for name in sources for column in self.categories.get(name, [name])}
