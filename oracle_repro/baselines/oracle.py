"""Oracle Noise itself, and plain Gaussian noise, behind the methods' interface."""

import warnings
from dataclasses import asdict, dataclass, replace
from typing import Self

from oracle_repro.backbones.attention import AttentionObjective
from oracle_repro.backbones.base import Defaults
from oracle_repro.baselines.base import Job, Method, Outcome
from oracle_repro.errors import PromptWarning, choose
from oracle_repro.method.settings import READINGS, Settings
from oracle_repro.oracle import OracleNoise, oracle_noise


@dataclass(frozen=True, kw_only=True)
class Gaussian(Method):
    def run(self, job: Job) -> Outcome:
        return Outcome(job.initial)


@dataclass(frozen=True, kw_only=True)
class Oracle(Method):
    """The settings are the keywords of `oracle_noise`; None is §5.1's value for the model."""

    objective = "Objective (Eq. 12)"

    eta: float | None = None
    steps: int | None = None
    reading: str = "paper"
    update: str = "geodesic"
    weighting: str = "impact"
    cfg_aware: bool = True

    def __post_init__(self) -> None:
        eta, steps = 0 if self.eta is None else self.eta, 0 if self.steps is None else self.steps
        reading = choose("reading", self.reading, READINGS)
        Settings(eta, steps, reading, self.update, self.weighting, self.cfg_aware)

    def passes(self, steps: int, branches: int) -> float:
        return 2 * (10 if self.steps is None else self.steps)

    def filled(self, defaults: Defaults) -> Self:
        """With a model's values in place of None."""
        eta = defaults.eta if self.eta is None else self.eta
        return replace(self, eta=eta, steps=defaults.steps if self.steps is None else self.steps)

    def turn(self, job: Job) -> OracleNoise:
        keywords = self.filled(job.backbone.defaults()).settings()
        with warnings.catch_warnings(action="ignore", category=PromptWarning):  # given already
            return oracle_noise(
                job.backbone.pipe,
                job.texts,
                latents=job.initial,
                **asdict(job.sampling),
                **keywords,
            )

    def run(self, job: Job) -> Outcome:
        noise = self.turn(job)
        with job.meter.paused():
            objective = AttentionObjective(job.backbone, job.texts, job.sampling, noise.settings)
            final = objective(noise.latents.to(job.initial)).tolist()
        details = []
        for text, weights in zip(job.texts, noise.token_weights.tolist(), strict=True):
            # Where a "!" makes the tokenizers differ, the longer one names every position.
            tokens = max((clip.labels(text) for clip in job.backbone.clips), key=len)
            used = {"eta": noise.settings.eta, "steps": noise.settings.steps}
            details.append(used | {"tokens": tokens, "token_weights": weights[1 : 1 + len(tokens)]})
        traces = [[*row, last] for row, last in zip(noise.objective.T.tolist(), final, strict=True)]
        return Outcome(noise.latents, traces, details)


@dataclass(frozen=True, kw_only=True)
class SingleStep(Oracle):
    """§5.1's single step, whose angle depends on the model."""

    steps: int | None = 1

    def filled(self, defaults: Defaults) -> Self:
        return super().filled(replace(defaults, eta=defaults.single_step_eta))
