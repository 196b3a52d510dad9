"""Oracle Noise behind the methods' interface, and the change in Eq. 12 as a column."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from oracle_repro.errors import NonFiniteGradientError, UnmovedWarning, warn
from oracle_repro.methods.base import Gauge, Method
from oracle_repro.methods.job import Job, Outcome
from oracle_repro.methods.oracle.attention import AttentionObjective
from oracle_repro.methods.oracle.loop import climb
from oracle_repro.methods.oracle.schedules import Adaptive, Fixed, Schedule
from oracle_repro.methods.oracle.settings import Settings
from oracle_repro.methods.sphere import UPDATES
from oracle_repro.methods.subjects import name_subjects
from oracle_repro.models.noise import Noise
from oracle_repro.models.traits import Traits
from oracle_repro.plugins.ownership import name_of


class Published(NamedTuple):
    """The settings of §5.1. A family that the paper lacks takes SDXL's."""

    eta: float = 0.005
    steps: int = 10
    single_step_eta: float = 0.05


def published(traits: Traits) -> Published:
    return Published(steps=2, single_step_eta=0.01) if traits.family == "sd3" else Published()


@dataclass(frozen=True)
class OracleNoise(Noise):
    token_weights: Tensor  # Eq. 5, as (batch, text positions)
    objective: Tensor  # at the start of each iteration, as (iterations, batch)
    final_objective: Tensor | None  # after the last iteration, if that was measured
    iterations: list[int]  # of each sample; the adaptive schedule can stop some before others
    subjects: list[list[str]]  # the last token of each, if `balanced` was set
    settings: Settings
    recomputed: bool  # memory was short, so the backward pass recomputed activations

    def trace(self) -> Tensor:
        """`objective`, followed by `final_objective` if that was measured."""
        if self.final_objective is None:
            return self.objective
        return torch.cat([self.objective, self.final_objective[None]])


class Oracle(Settings, Method):
    id, traced, effort = "oracle", "Objective", "steps"
    requires, differentiates = ("denoise", "layers"), True

    def defaults_on(self, traits: Traits) -> dict[str, Any]:
        eta, steps, _ = published(traits)
        if not self.adaptive:
            return {"eta": eta, "steps": steps}
        # As far as §5.1's steps could go, in fewer than half as many trials, or else in one.
        angle = eta * steps if self.max_angle is None else self.max_angle
        trials = max(1, (steps - 1) // 2) if self.steps is None else self.steps
        return {"eta": angle / (1 if trials == 1 else 2), "steps": trials, "max_angle": angle}

    def refusal(self, job: Job) -> str | None:
        if self.reading == "released" and job.model.traits.family not in ("sdxl", "sd3"):
            return 'the released code has only SDXL and SD3, so leave out reading="released"'
        asks_for_words = self.balanced or self.subjects or self.given().get("weighting") == "impact"
        return job.lacks("text") if asks_for_words or not job.sampling.is_embedded else None

    def passes(self, steps: int, branches: int) -> float:
        return 2 * (Published().steps if self.steps is None else self.steps)

    def briefly(self) -> Self:
        return self.changed(steps=1)

    def turn(self, job: Job, measure_final: bool = False, compile: bool = False) -> OracleNoise:
        """Algorithm 3. Call it on a borrowed model, with that model's defaults filled in."""
        model, initial, eta = job.model, job.initial, self.eta or 0
        objective = AttentionObjective(job, self, compile)

        def of_rows(rows: list[int], z: Tensor) -> Tensor:
            return objective.of_rows(rows)(z.reshape(-1, *initial.shape[1:]))

        schedule: Schedule = Fixed(initial.flatten(1), UPDATES[self.update], eta)
        if self.max_angle is not None:
            schedule = Adaptive(initial.flatten(1), eta, self.max_angle)
        try:
            ascent = climb(of_rows, schedule, self.steps or 0)
            z, final = ascent.z.reshape(initial.shape), ascent.final
            if not z.to(model.dtype).isfinite().all():
                raise NonFiniteGradientError("The result is not finite")
        except NonFiniteGradientError as error:
            raise NonFiniteGradientError(f"{error}: {self.non_finite_cause(objective)}.") from None
        if measure_final and final is None:
            with job.meter.paused():
                final = objective(z)
        rows = enumerate(objective.subjects)
        subjects = [
            name_subjects(job.text, job.read_texts[i], own) if own else [] for i, own in rows
        ]
        noise = OracleNoise(
            **job.result(z, initial),
            token_weights=objective.token_weights,
            objective=ascent.trace,
            final_objective=final,
            iterations=ascent.iterations,
            subjects=subjects,
            settings=self,
            recomputed=model.recomputed,
        )
        # The adaptive schedule keeps a noise on purpose where no step gains.
        if self.steps and self.eta and not self.adaptive:
            warn_if_unmoved(noise, job.texts)
        return noise

    def non_finite_cause(self, objective: AttentionObjective) -> str:
        model = objective.model
        if not all(x.isfinite().all() for x in (objective.token_weights, *objective.text.values())):
            return "the text encoders give NaN or infinity, so check their weights and their dtype"
        for name, weight in model.denoiser.named_parameters():
            if not weight.is_meta and not weight.isfinite().all():
                return f"the denoiser's weight {name} is NaN or infinite, so load the model again"
        if self.objective:
            return f"the objective {name_of(self.objective)} or its gradient is NaN or infinite"
        if self.update != "geodesic":
            return "Euclidean steps can grow without bound, so lower eta"
        if model.dtype == torch.float16:
            return "the denoiser overflowed in float16, so load it in bfloat16 or float32"
        return f"the denoiser overflowed in {model.dtype}, so check its weights and any adapters"

    def run(self, job: Job) -> Outcome:
        noise, traces, details = self.turn(job, measure_final=True), [], []
        for i, values in enumerate(noise.trace().T.tolist()):
            traces.append([*values[: noise.iterations[i]], values[-1]])
            used = {"eta": self.eta, "steps": noise.iterations[i]}
            found = {"subjects": noise.subjects[i]} if self.balanced else {}
            details.append(used | found | named_weights(job, i, noise.token_weights[i]))
        return Outcome(job.as_noise(noise.latents), traces, details)


def named_weights(job: Job, sample: int, weights: Tensor) -> dict[str, Any]:
    if job.sampling.is_embedded:
        return {}
    each = (x.labels(job.sampling.texts(x.keyword, job.texts)[sample]) for x in job.text.encoders)
    tokens = max(each, key=len)  # where the encoders differ, the longer one names every position
    return {"tokens": list(tokens.values()), "token_weights": weights[list(tokens)].tolist()}


def warn_if_unmoved(noise: OracleNoise, prompts: list[str]) -> None:
    rows = zip(prompts, noise.moved, noise.token_weights.any(dim=1), strict=True)
    if still := [prompt for prompt, moved, asks in rows if asks and not moved]:
        message = (
            f"The noise did not move for {len(still)} of {len(prompts)} prompts, such as "
            f"{still[0]!r}. Either its words get no attention at all, or eta is below the "
            f"rounding of {noise.latents.dtype}."
        )
        warn(message, UnmovedWarning)


class SingleStep(Oracle):
    """§5.1's single step, whose angle depends on the model."""

    id = "oracle-single-step"

    def defaults_on(self, traits: Traits) -> dict[str, Any]:
        eta = published(traits).single_step_eta
        return {"eta": eta, "steps": 1} | ({"max_angle": eta} if self.adaptive else {})


class ObjectiveGain(Gauge):
    """The change in Eq. 12 in per cent, for any method's noise, in the paper's reading."""

    name, of_change = "objective_gain", True

    def measure(self, job: Job, latents: Tensor) -> list[float]:
        objective = AttentionObjective(job, Settings())
        ends = job.initial.to(latents.dtype), latents  # rounded alike
        before, after = (objective(z.to(job.initial)).tolist() for z in ends)
        return [100 * (b / a - 1) if a else 0.0 for a, b in zip(before, after, strict=True)]
