"""The interface that every method has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from oracle_repro.checks import Checked
from oracle_repro.errors import InputError, UnsupportedPipelineError
from oracle_repro.methods.job import NO_PROMPT, Job, Outcome
from oracle_repro.metrics.base import Metric
from oracle_repro.metrics.registry import load_metric
from oracle_repro.models.traits import Traits
from oracle_repro.plugins.ownership import is_built_in, name_of
from oracle_repro.prompts.prompt import Prompt

# Other checkpoints of one kind of score: optimising one is no fair test of the other.
RELATIVES = {"hpsv2.1": "hpsv2", "hpsv2": "hpsv2.1", "clip-h": "clip", "clip": "clip-h"}


def with_relatives(names: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*names, *(RELATIVES.get(name, name) for name in names)]))


def as_plain(value: Any, others: list[Any]) -> Any:
    """Whatever JSON cannot hold exactly is added to `others`."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Path):
        return str(value)
    if type(value) in (list, tuple):
        return [as_plain(each, others) for each in value]
    if type(value) is dict:
        return {str(name): as_plain(each, others) for name, each in value.items()}
    if isinstance(value, Checked) and not isinstance(value, Method) and is_built_in(type(value)):
        return dict(value)
    others.append(value)
    return name_of(value)


class Method(Checked):
    """A way to choose initial noise. Its fields are its settings, which pydantic checks.

    `run` returns unit noise shaped as `job.initial`, (batch, *latent shape), or an `Outcome` that
    holds it. Where no noise alone would redraw the result, the outcome also holds the images. A
    sample's result must depend only on its own prompt and noise, so take further randomness from
    `job.other_noise`. Leave the pipeline as it is. Every network that `run` calls is metered.

    >>> class Blend(Method):
    ...     id = "blend"
    ...     share: float = Field(default=0.5, ge=0, le=1)
    ...
    ...     def run(self, job):
    ...         return (1 - self.share) ** 0.5 * job.initial + self.share**0.5 * job.other_noise(1)

    A plain function is a method too:

    >>> def antithetic(job):
    ...     return -job.initial
    """

    id: ClassVar[str]  # names its results in a store, so it must stay; by default, the class's name
    traced: ClassVar[str] = ""  # what its trace shows
    requires: ClassVar[tuple[str, ...]] = ()  # the parts of a model that `Model.lacks` names
    effort: ClassVar[str | None] = None  # the whole-number setting that its cost grows with
    differentiates: ClassVar[bool] = False  # it sends gradients through the denoiser
    chooses: ClassVar[bool] = False  # among noises, so that keeping the seed's own is no fault

    def __init_subclass__(cls) -> None:
        cls.id = vars(cls).get("id", cls.__name__)

    @abstractmethod
    def run(self, job: Job) -> Tensor | Outcome: ...

    def refusal(self, job: Job) -> str | None:
        """Why it cannot serve this model and sampling, if it cannot."""
        return None

    def defaults_on(self, traits: Traits) -> dict[str, Any]:
        """The settings whose defaults depend on the model."""
        return {}

    def scorer_names(self) -> list[Any]:
        """The metrics that it calls. `load_scorers` gives them, and their files are fetched."""
        return []

    def passes(self, steps: int, branches: int) -> float:
        """For a forecast: roughly the denoiser's passes for a sample, beyond its one image."""
        return getattr(self, self.effort) or 0 if self.effort else 0

    def builds_on(self) -> "Method | None":
        """A method whose results `run` can take from `job.earlier`, at an unchanged cost."""
        return None

    def briefly(self) -> Self:
        """For a check: with the least effort that still does every kind of work."""
        with suppress(InputError):  # a plug-in may allow no effort so small
            return self.changed(**{self.effort: 2} if self.effort else {})
        return self

    def misfit(self, job: Job) -> str | None:
        """Any reason why it cannot serve this job: the model's, the call's, or its own."""
        is_blind = job.sampling.is_embedded and self.scorer_names()
        return job.lacks(*self.requires) or (NO_PROMPT if is_blind else self.refusal(job))

    def check_fit(self, job: Job) -> None:
        if reason := self.misfit(job):
            raise UnsupportedPipelineError(f"{self.id} cannot serve this pipeline: {reason}.")

    @classmethod
    def title(cls) -> str:
        return cls.id

    def _values(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in type(self).model_fields if name in vars(self)}

    def settings(self) -> dict[str, Any]:
        """As JSON holds them. A function or any other object stands as its name."""
        return {name: as_plain(value, []) for name, value in self._values().items()}

    def own_parts(self) -> list[Any]:
        """What its results depend on that is the user's code, or that `settings` only names."""
        kinds = (type(each) for each in (self, *self.scorers))
        as_plain(self._values(), parts := [kind for kind in kinds if not is_built_in(kind)])
        return parts

    def given(self) -> dict[str, Any]:
        """The settings that were not left to their defaults."""
        return {name: v for name, v in self._values().items() if name in self.model_fields_set}

    def changed(self, **settings: Any) -> Self:
        """A copy that has loaded nothing, with the settings given to this one, and these."""
        return type(self)(**self.given() | settings)

    def on(self, traits: Traits) -> Self:
        """With a model's defaults in place of the settings that were left out or None."""
        bare = self.changed()
        given = {k for k in bare.model_fields_set if getattr(bare, k) is not None}
        defaults = {k: v for k, v in bare.defaults_on(traits).items() if k not in given}
        fitted = bare.changed(**defaults)
        fitted.model_fields_set.difference_update(defaults)  # on another model they are filled anew
        return self if fitted.settings() == self.settings() else fitted

    def departures(self, traits: Traits) -> dict[str, Any]:
        """The settings that are not at their defaults, which are all that a store's key holds."""
        blank = self.model_construct()
        usual = blank.model_copy(update=blank.defaults_on(traits)).settings()

        def is_usual(name: str, value: Any) -> bool:  # to Python, False is 0
            return name in usual and (usual[name], type(usual[name]) is bool) == (
                value,
                type(value) is bool,
            )

        return {name: value for name, value in self.settings().items() if not is_usual(name, value)}

    @cached_property
    def scorers(self) -> list[Metric]:
        return [load_metric(name, device="cpu") for name in self.scorer_names()]

    def optimised(self) -> tuple[str, ...]:
        """The metrics that the method sees. They are no fair measure of it."""
        return with_relatives([metric.name for metric in self.scorers])

    def needs(self, prompts: Sequence[Prompt]) -> tuple[str, ...]:
        """The sources that it would download."""
        return tuple(source for metric in self.scorers for source in metric.needs(prompts))

    @property
    def packages(self) -> tuple[str, ...]:
        """Those of the `metrics` extra that it imports."""
        return tuple(package for metric in self.scorers for package in metric.packages)

    def prepare(self, prompts: Sequence[Prompt]) -> None:
        """Make sure of its packages and files."""
        for metric in self.scorers:
            metric.check(prompts)
            metric.prepare(prompts)

    def checkpoints(self) -> list[str]:
        """Names for the weights that it uses. Nothing is downloaded for this."""
        return [f"{m.name} {m.version}: {'; '.join(m.checkpoints())}" for m in self.scorers]

    def load_scorers(self, job: Job, dtype: torch.dtype) -> list[Metric]:
        return [job.scorers.load(type(metric), dtype) for metric in self.scorers]

    @cached_property
    def kept(self) -> dict[Any, Any]:
        """The scorers that it has loaded, from one batch to the next."""
        return {}


class Gauge(ABC):
    """An optional column that is read off the noise, with the model loaded.

    `measure` returns one number for each sample. `latents` is the method's result, shaped as
    `job.initial`. The pipeline is borrowed meanwhile, and the work counts towards no cost.

    >>> class Distance(Gauge):
    ...     name = "distance"
    ...
    ...     def measure(self, job, latents):
    ...         return (latents - job.initial).flatten(1).norm(dim=1).tolist()
    """

    name: ClassVar[str]
    of_change: ClassVar[bool] = False  # it is 0 where the noise has not moved, and needs no model

    @abstractmethod
    def measure(self, job: Job, latents: Tensor) -> list[float]: ...
