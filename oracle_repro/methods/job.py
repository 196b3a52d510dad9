"""What a method is given, and what it gives back."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeVar

import torch
from PIL.Image import Image
from torch import Tensor

from oracle_repro.errors import InputError
from oracle_repro.methods.scorers import USUAL_SCORER, Scorers
from oracle_repro.methods.subjects import find_subjects
from oracle_repro.models.base import Model, guide
from oracle_repro.models.borrow import differentiable_vae
from oracle_repro.models.cost import Meter
from oracle_repro.models.families import model_for
from oracle_repro.models.inputs import as_seeds, as_texts, plan_sampling, starting_noise
from oracle_repro.models.levels import CLEAN, level_at, move
from oracle_repro.models.sampling import sample_images
from oracle_repro.models.traits import Sampling
from oracle_repro.models.trajectory import Trajectory
from oracle_repro.prompts.prompt import Prompt

T = TypeVar("T")


@dataclass(frozen=True)
class Job:
    """One batch, already checked, and the parts from which a method is made. All are metered.

    Where a part takes `noise`, that is unit noise shaped as `initial`, or several such batches
    joined by `torch.cat`. The pipeline is borrowed while a method runs.
    """

    model: Model
    prompts: list[Prompt]
    seeds: list[int]
    sampling: Sampling
    initial: Tensor  # unit noise on the device, in float32 at least

    @cached_property
    def meter(self) -> Meter:
        return Meter(self.model)

    @cached_property
    def scorers(self) -> Scorers:
        return Scorers(self.meter, self.sampling, self.prompts)

    @cached_property
    def held(self) -> ExitStack:
        """What must last from a forward pass until its backward pass."""
        return ExitStack()

    @cached_property
    def _made(self) -> dict[Any, Any]:
        return {}

    def made_once(self, key: Any, make: Callable[[], T]) -> T:
        """So that a loop pays only once for encoding the text."""
        if key not in self._made:
            with torch.no_grad():
                self._made[key] = make()
        found: T = self._made[key]
        return found

    def repeated(self, noise: Tensor) -> "Job":
        """This job, with its prompts as often as `noise` has batches."""
        shape, found = tuple(self.initial.shape), tuple(getattr(noise, "shape", ()))
        if (
            not torch.is_tensor(noise)
            or found[1:] != shape[1:]
            or found[0] % shape[0]
            or not found[0]
        ):
            raise InputError(
                f"The noise must be a tensor of shape {shape}, or several of those joined by "
                f"torch.cat, not {found or type(noise).__name__}."
            )
        return self.of_rows(list(range(shape[0])) * (len(noise) // shape[0]), noise)

    def of_rows(self, rows: list[int], noise: Tensor | None = None) -> "Job":
        """These samples as a job of their own, from their own noise unless another is given."""
        prompts, seeds = [self.prompts[i] for i in rows], [self.seeds[i] for i in rows]
        if isinstance(negatives := (sampling := self.sampling).negative_prompt, list):
            sampling = sampling.model_copy(update={"negative_prompt": [negatives[i] for i in rows]})
        return Job(
            self.model, prompts, seeds, sampling, self.initial[rows] if noise is None else noise
        )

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
        self.held.close()  # the pipeline widens its VAE by itself
        draw = partial(sample_images, self.model.pipe, self.texts, self.seeds, dict(self.sampling))
        batches = torch.split(self.repeated(noise).initial, len(self.seeds))
        return [image for batch in batches for image in draw(batch)]

    def trajectory(self, noise: Tensor | None = None) -> Trajectory:
        """The same, step by step. `noise` is by default `initial`."""
        noise = self.repeated(self.initial if noise is None else noise).initial
        return Trajectory(self.model, self.texts, self.seeds, self.sampling, noise)

    def _first_outputs(self, noise: Tensor, both: bool) -> tuple[Tensor, ...]:
        job = self.repeated(noise)
        make = partial(self.model.branch_predictor, job.texts, job.sampling, both)
        timestep, factor = self._first_step
        return self.made_once(("predict", both, len(noise)), make)(noise * factor, timestep)

    @cached_property
    def _first_step(self) -> tuple[float, float]:
        timestep, factor = self.model.first_step(self.sampling)
        return float(timestep), factor

    def predict(self, noise: Tensor, guided: bool = True) -> Tensor:
        """The denoiser's output at the sampler's first step, with a gradient. It has the guidance
        that sampling will use, or if not `guided`, it is the prompt's alone."""
        scale = self.sampling.guidance_scale
        return guide(self._first_outputs(noise, guided and self.model.guides(scale)), scale)

    def branches(self, noise: Tensor) -> tuple[Tensor, ...]:
        """The two outputs that guidance combines: without the prompt, and with it."""
        return self._first_outputs(noise, both=True)

    def preview(self, noise: Tensor) -> Tensor:
        """The image as the first step predicts it, with a gradient. It is (rows, 3, height, width),
        from 0 to 1. For a model that draws in one step, this is the finished image."""
        model, output, (timestep, factor) = self.model, self.predict(noise), self._first_step
        level = level_at(model.pipe.scheduler, model.output_kind, timestep)
        self.held.enter_context(differentiable_vae(model.pipe.vae))
        clean = move(noise * factor, output, model.output_kind, level, CLEAN)
        return model.decode(clean, self.sampling)

    def score(self, images: Sequence[Image] | Tensor, metric: Any = None) -> Tensor:
        """One score for each image, by a metric as `load_metric` takes it, or by the model's usual
        scorer. Pixels, as a preview gives them, keep their gradient if the metric has one."""
        metric = metric or self.model.traits.scorer or USUAL_SCORER
        return self.scorers.score(images, self.scorers.load(metric)).to(self.initial)

    def attention(
        self,
        noise: Tensor,
        guided: bool = True,
        layers: Sequence[int] | None = None,
        to: str = "text",
    ) -> list[Tensor]:
        """The attention at the first step, with a gradient: for each layer, a map of the shape
        (rows, heads, height, width, keys). The keys are text positions, or with `to="image"` the
        image's. `layers` are places in `model.layers()`, and by default Oracle's three."""
        from oracle_repro.methods.oracle.maps import reader_for  # which is built on a job

        make = partial(reader_for, self.repeated(noise), guided, layers, to)
        key = ("attention", guided, layers and tuple(layers), to, len(noise))
        return self.made_once(key, make).maps(noise)

    @property
    def token_weights(self) -> Tensor:
        """How much each token matters to its prompt (Eq. 5), as (batch, text positions)."""
        from oracle_repro.methods.oracle.settings import Settings
        from oracle_repro.methods.oracle.weighting import weigh_tokens

        return self.made_once("weights", partial(weigh_tokens, self.model, self.texts, Settings()))

    @cached_property
    def subjects(self) -> list[list[int]]:
        """For each prompt, the text positions of its subjects, such as "circle" and "square"."""
        return find_subjects(self.model.text, self.texts, None)

    @cached_property
    def tokens(self) -> list[dict[int, str]]:
        """For each prompt, the text of each of its tokens, by position."""
        return [dict(enumerate(self.model.text.lead.labels(text), 1)) for text in self.texts]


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
