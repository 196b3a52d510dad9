"""InitNO's search.

Samples stop at different times. So each one's search is a generator, which yields the noise that
it wants judged and is sent the losses and their gradient; the samples that go on share each pass.
"""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Self

import torch
from pydantic import Field
from torch import Tensor

from oracle_repro.errors import PromptWarning, warn
from oracle_repro.methods.base import Method
from oracle_repro.methods.initno.losses import kl_divergence
from oracle_repro.methods.initno.maps import AttentionLosses, Losses, nearest_layers
from oracle_repro.methods.job import Job, Outcome
from oracle_repro.methods.subjects import Subjects, find_subjects, name_subjects
from oracle_repro.models.operations import unwatched

MOST_KL_STEPS = 200  # the authors' loop has no bound, and can hang


@dataclass(frozen=True)
class Round:
    start: Tensor
    result: Tensor
    score: float
    succeeded: bool


Search = Generator[Tensor, tuple[Losses, Tensor], Round]


@torch.no_grad()
def shrink_to_limit(mean: Tensor, log_variance: Tensor, limit: float) -> None:
    """Finish what the bounded loop left. KL is near quadratic, so its steps only shrink both."""
    if (kl := kl_divergence(mean, log_variance)) > limit:
        for parameter in (mean, log_variance):
            parameter *= 0.99 * (limit / kl).sqrt()


class InitNO(Method):
    id, traced, effort = "initno", "Loss (lower is better)", "final_iterations"
    requires, differentiates = ("denoise", "text", "layers"), True

    subjects: Subjects = None
    rounds: int = Field(default=5, ge=1, le=1000)
    iterations: int = Field(default=10, ge=1, le=1000)
    final_iterations: int = Field(default=50, ge=1, le=1000)
    learning_rate: float = Field(default=0.01, ge=0, le=1)
    cross_threshold: float = Field(default=0.2, ge=0, le=1)
    self_threshold: float = Field(default=0.3, ge=0, le=1)
    kl_limit: float = Field(default=0.001, ge=0, le=1)

    def briefly(self) -> Self:
        return self.changed(rounds=1, iterations=1, final_iterations=1)

    def passes(self, steps: int, branches: int) -> float:
        return 2 * (self.rounds * self.iterations + self.final_iterations)  # if it never succeeds

    def refusal(self, job: Job) -> str | None:
        side = nearest_layers(job.model)[0].stride
        if min(job.sampling.height, job.sampling.width) <= side:
            return f"its attention maps need a height and width above {side}"
        return None

    def round(self, start: Tensor, iterations: int) -> Search:
        """Optimise μ and v in z′ = μ + z·exp(v / 2)."""
        mean, log_variance = (torch.zeros_like(start, requires_grad=True) for _ in range(2))
        optimiser = torch.optim.Adam([mean, log_variance], lr=self.learning_rate, eps=1e-3)

        def noise() -> Tensor:
            return mean + start * (log_variance / 2).exp()

        def descend(value: Tensor) -> None:
            mean.grad, log_variance.grad = torch.autograd.grad(value, [mean, log_variance])
            with unwatched():
                optimiser.step()

        for _ in range(iterations):
            losses, gradient = yield noise().detach()
            succeeded = losses.cross < self.cross_threshold and losses.self_ < self.self_threshold
            if succeeded:
                break
            with torch.enable_grad():
                descend((noise() * gradient).sum())
                for _ in range(MOST_KL_STEPS):
                    if (kl := kl_divergence(mean, log_variance)) <= self.kl_limit:
                        break
                    descend(kl)
            shrink_to_limit(mean, log_variance, self.kl_limit)
        # An overlap of 0 mostly means that a subject was too faint for it to be measured.
        score = losses.cross + losses.self_ + (losses.self_ <= 1e-6)
        return Round(start, noise().detach(), score, succeeded)

    def search(self, starts: Tensor) -> Search:
        rounds = []
        for start in starts:
            rounds.append((yield from self.round(start, self.iterations)))
            if rounds[-1].succeeded:
                break
        best = min(rounds, key=lambda attempt: attempt.score)
        return (
            best if best.succeeded else (yield from self.round(best.start, self.final_iterations))
        )

    def positions(self, job: Job) -> list[list[int]]:
        found = find_subjects(job.text, job.read_texts, self.subjects)
        for text in (text for text, places in zip(job.texts, found, strict=True) if not places):
            message = (
                f"InitNO has no subject in {text!r}, so keeps its noise; name some to change it."
            )
            warn(message, PromptWarning)
        return found

    def run(self, job: Job) -> Outcome:
        subjects = self.positions(job)
        evaluate = AttentionLosses(job, subjects)
        starts = torch.stack([job.other_noise(number) for number in range(self.rounds)], dim=1)
        searches = {i: self.search(starts[i]) for i, places in enumerate(subjects) if places}
        waiting = {i: next(search) for i, search in searches.items()}
        latents, succeeded = job.initial.clone(), [False] * len(subjects)
        traces: list[list[float]] = [[] for _ in subjects]
        while samples := list(waiting):
            with torch.enable_grad():
                z = torch.stack(list(waiting.values())).requires_grad_()
                total, losses = evaluate(z, samples)
                (gradients,) = torch.autograd.grad(total, z)
                del total  # or its graph would live on through the next pass
            for i, loss, gradient in zip(samples, losses, gradients, strict=True):
                traces[i].append(loss.total)
                try:
                    waiting[i] = searches[i].send((loss, gradient))
                except StopIteration as stop:
                    latents[i], succeeded[i] = stop.value.result, stop.value.succeeded
                    del waiting[i]
        if samples := list(searches):
            with job.meter.paused():
                for i, loss in zip(samples, evaluate(latents[samples], samples)[1], strict=True):
                    traces[i].append(loss.total)
        details = []
        for text, places, success in zip(job.read_texts, subjects, succeeded, strict=True):
            names = name_subjects(job.text, text, places)
            details.append({"subjects": names, "succeeded": success})
        return Outcome(latents, traces, details)
