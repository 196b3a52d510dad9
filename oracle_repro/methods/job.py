"""What a method is given, and what it gives back."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor

from oracle_repro.errors import InputError
from oracle_repro.models.base import Model
from oracle_repro.models.cost import Meter
from oracle_repro.models.families import model_for
from oracle_repro.models.inputs import as_seeds, as_texts, plan_sampling, starting_noise
from oracle_repro.models.sampling import sample_images
from oracle_repro.models.traits import Sampling
from oracle_repro.models.trajectory import Trajectory
from oracle_repro.prompts.prompt import Prompt


@dataclass(frozen=True)
class Job:
    """One batch, already checked. The pipeline is borrowed while a method runs."""

    model: Model
    prompts: list[Prompt]
    seeds: list[int]
    sampling: Sampling
    initial: Tensor  # unit noise on the device, in float32 at least

    @cached_property
    def meter(self) -> Meter:
        return Meter(self.model)

    @property
    def texts(self) -> list[str]:
        return [prompt.text for prompt in self.prompts]

    def other_noise(self, number: int) -> Tensor:
        """Further noise for each sample, which depends on that sample's own noise alone.

        Counting up from its seed would give it the noise of the next sample. Number 0 is its own.
        """
        if number == 0:
            return self.initial
        rows = []
        for row in self.initial.cpu():
            signs = (row > 0).flatten()[:64].tolist()  # its last bits differ from CPU to CPU
            digest = hashlib.sha256(f"{number} {signs}".encode()).digest()
            generator = torch.Generator().manual_seed(int.from_bytes(digest[:4]))
            rows.append(torch.randn(row.shape, generator=generator, dtype=torch.float32))
        return torch.stack(rows).to(self.initial)

    def images(self, noise: Tensor) -> list[Image]:
        """What the pipeline draws from this noise."""
        return sample_images(self.model.pipe, self.texts, self.seeds, dict(self.sampling), noise)

    def trajectory(self, noise: Tensor | None = None) -> Trajectory:
        """The same, step by step. `noise` is by default `initial`, and may hold several batches."""
        noise = self.initial if noise is None else noise
        times, sampling = max(1, len(noise) // len(self.seeds)), self.sampling
        if isinstance(negatives := sampling.negative_prompt, list):
            sampling = sampling.model_copy(update={"negative_prompt": negatives * times})
        return Trajectory(self.model, self.texts * times, self.seeds * times, sampling, noise)


@dataclass(frozen=True)
class Outcome:
    latents: Tensor
    # For each sample, the method's own objective: first at its initial noise, last at its result.
    traces: list[list[float]] = field(default_factory=list)
    details: list[dict[str, Any]] = field(default_factory=list)  # for each sample, fit for JSON
    images: list[Image] | None = None  # the finished images, where the method has drawn them


def make_job(
    pipe: Any,
    prompt: str | Sequence[str | Prompt],
    seed: int | Sequence[int] | None = None,
    latents: Tensor | None = None,
    negative_prompt: Any = None,
    **keywords: Any,
) -> Job:
    """Check a user's call. `keywords` are the others of `Sampling`."""
    model, given = model_for(pipe), prompt if isinstance(prompt, list | tuple) else [prompt]
    texts = as_texts("prompt", [p.text if isinstance(p, Prompt) else p for p in given])
    prompts = [p if isinstance(p, Prompt) else Prompt(t) for p, t in zip(given, texts, strict=True)]
    negatives: list[str] = []
    if negative_prompt is not None:
        negatives = as_texts("negative_prompt", negative_prompt, len(texts))
        negative_prompt = negatives[0] if isinstance(prompt, str) else negatives
    sampling = plan_sampling(model, negative_prompt=negative_prompt, **keywords)
    for text in dict.fromkeys(texts + negatives) if model.offers("text") else ():
        model.text.warn_if_misread(text)
    if seed is not None and latents is not None:
        raise InputError("Give either a seed or latents to start from, not both.")
    seeds = as_seeds(seed if latents is None else 0, len(texts))
    return Job(model, prompts, seeds, sampling, starting_noise(model, sampling, seeds, latents))


def best_of(scores: Tensor, job: Job, name: str) -> Outcome:
    """For each sample, the first of its highest-scoring noises. `scores` is (noises, batch)."""
    chosen = scores.argmax(dim=0).tolist()
    noises = {number: job.other_noise(number) for number in set(chosen)}
    latents = torch.stack([noises[number][i] for i, number in enumerate(chosen)])
    traces = scores.cummax(dim=0).values.T.tolist()
    return Outcome(latents, traces, [{name: number} for number in chosen])
