"""What a method is given, and what it gives back."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import torch
from PIL.Image import Image
from torch import Tensor

from oracle_repro.errors import InputError, UnsupportedPipelineError
from oracle_repro.methods.scorers import USUAL_SCORER, Scorers
from oracle_repro.methods.subjects import find_subjects
from oracle_repro.models.base import Model, guide
from oracle_repro.models.borrow import differentiable_vae
from oracle_repro.models.cost import Meter
from oracle_repro.models.keywords import Sampling
from oracle_repro.models.levels import CLEAN, level_at, move
from oracle_repro.models.noise import draw_noise, seeds_from
from oracle_repro.models.sampling import sample_images
from oracle_repro.models.text import Text
from oracle_repro.models.threads import is_thread
from oracle_repro.models.trajectory import Trajectory
from oracle_repro.plugins.ownership import is_built_in
from oracle_repro.prompts.prompt import Prompt

T = TypeVar("T")

NO_PROMPT = "it scores images against the prompt, and got prompt_embeds in its place"


class Earlier(NamedTuple):
    latents: Tensor  # as the pipeline takes them, on the CPU
    images: list[Image]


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
    generators: list[torch.Generator]  # from which each sample's sampler draws, if it does
    keywords: dict[str, Any]  # `sampling` as the user's own call of the pipeline needs it
    earlier: Earlier | None = None  # the results of `Method.builds_on`, if a store has them
    thread: int = field(default_factory=threading.get_ident)  # the only one that may sample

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
        sampling, generators = self.sampling.of_rows(rows), [self.generators[i] for i in rows]
        noise = self.initial[rows] if noise is None else noise
        parts = prompts, seeds, sampling, noise, generators, dict(sampling)
        return Job(self.model, *parts, thread=self.thread)

    def lacks(self, *parts: str) -> str | None:
        """Why the model cannot give one of these parts for this call; see `Model.lacks`."""
        return next(filter(None, (self.model.lacks(x, self.sampling) for x in parts)), None)

    def needs(self, *parts: str) -> None:
        if reason := self.made_once(("lacks", parts), partial(self.lacks, *parts)):
            raise UnsupportedPipelineError(f"The method cannot serve this pipeline: {reason}.")

    def as_noise(self, latents: Tensor) -> Tensor:
        """From the form that the pipeline takes to that of `initial`."""
        return self.model.unpack(latents, self.sampling)

    def result(self, noise: Tensor, initial: Tensor) -> dict[str, Any]:
        """The fields of a `Noise`."""
        model, is_drawn = self.model, self.model.adds_noise(self.sampling)
        ends = {"latents": noise, "initial": initial}
        return {
            name: model.pack(x.detach()).to(model.device, model.dtype, copy=True)
            for name, x in ends.items()
        } | {"keywords": self.keywords, "generators": self.generators if is_drawn else []}

    @cached_property
    def text(self) -> Text:
        self.needs("text")
        return self.model.text(self.sampling)

    @property
    def read_texts(self) -> list[str]:
        """The prompts in which tokens are found. FLUX attends to `prompt_2`, if that is given."""
        return self.sampling.texts(self.text.lead.keyword, self.texts)

    @property
    def unit(self) -> str:
        """What a plain image's operations depend on."""
        numbers = [(name, x) for name, x in self.sampling if isinstance(x, int | float)]
        return f"{type(self.model.pipe).__name__} {numbers} {self.sampling.negative_prompt is None}"

    @property
    def calls_user(self) -> bool:
        """Whether sampling runs a user's own code, as a family or a callback."""
        return not is_built_in(type(self.model)) or any(callable(x) for _, x in self.sampling)

    @property
    def texts(self) -> list[str]:
        return [prompt.text for prompt in self.prompts]

    def other_noise(self, number: int) -> Tensor:
        """Further noise for each sample, which depends on that sample's own noise alone.

        Counting up from its seed would give it the noise of the next sample. Number 0 is its own.
        """
        if number == 0:
            return self.initial
        noise, _ = draw_noise(seeds_from(self.initial, number), self.initial.shape[1:])
        return noise.to(self.initial)

    def _check_thread(self) -> None:
        """Another thread would wait for the pipeline for ever, or else sample at no cost."""
        if not is_thread(self.thread):
            raise InputError(
                "A job can only sample in the thread that called the method. To draw several "
                "noises, join them with torch.cat and pass them in one call."
            )

    def images(self, noise: Tensor) -> list[Image]:
        """What the pipeline draws from this noise."""
        self._check_thread()
        self.held.close()  # the pipeline widens its VAE by itself
        draw = partial(sample_images, self.model, self.texts, self.generators, self.sampling)
        batches = torch.split(self.repeated(noise).initial, len(self.seeds))
        return [image for batch in batches for image in draw(batch)]

    def trajectory(self, noise: Tensor | None = None) -> Trajectory:
        """The same, step by step. `noise` is by default `initial`."""
        self._check_thread()
        self.needs("steps")
        noise = self.repeated(self.initial if noise is None else noise).initial
        return Trajectory(self.model, self.texts, self.generators, self.sampling, noise)

    def _first_outputs(self, noise: Tensor, both: bool) -> tuple[Tensor, ...]:
        self.needs("denoise")
        job = self.repeated(noise)
        make = partial(self.model.branch_predictor, job.texts, job.sampling, both)
        timestep, factor = self._first_step
        return self.made_once(("predict", both, len(noise)), make)(noise * factor, timestep)

    @cached_property
    def _first_step(self) -> tuple[float, float]:
        timestep, factor = self.model.first_step(self.sampling)
        return float(timestep), factor

    def predict(self, noise: Tensor, guided: bool = True) -> Tensor:
        """The denoiser's output at the sampler's first step, with a gradient. It has sampling's
        classifier-free guidance, or if not `guided`, it is the prompt's alone."""
        scale = self.model.guidance(self.sampling)
        return guide(self._first_outputs(noise, guided and scale > 1), scale)

    def branches(self, noise: Tensor) -> tuple[Tensor, ...]:
        """The two outputs that guidance combines: without the prompt, and with it."""
        return self._first_outputs(noise, both=True)

    def preview(self, noise: Tensor) -> Tensor:
        """The image as the first step predicts it, with a gradient. It is (rows, 3, height, width),
        from 0 to 1. For a model that draws in one step, this is the finished image."""
        model, output, (timestep, factor) = self.model, self.predict(noise), self._first_step
        level = level_at(model.pipe.scheduler, model.output_kind, timestep)
        self.held.enter_context(differentiable_vae(model))
        clean = move(noise * factor, output, model.output_kind, level, CLEAN)
        return model.decode(clean, self.sampling)

    def score(self, images: Sequence[Image] | Tensor, metric: Any = None) -> Tensor:
        """One score for each image, by a metric as `load_metric` takes it, or by the model's usual
        scorer. Pixels, as a preview gives them, keep their gradient if the metric has one."""
        if self.sampling.is_embedded:
            raise UnsupportedPipelineError(f"The method cannot serve this pipeline: {NO_PROMPT}.")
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

        self.needs("layers")

        return self.made_once("weights", partial(weigh_tokens, self, Settings()))

    @cached_property
    def subjects(self) -> list[list[int]]:
        """For each prompt, the text positions of its subjects, such as "circle" and "square"."""
        return find_subjects(self.text, self.read_texts, None)

    @cached_property
    def tokens(self) -> list[dict[int, str]]:
        """For each prompt, the text of each of its tokens, by position."""
        return [self.text.lead.labels(text) for text in self.read_texts]


@dataclass(frozen=True)
class Outcome:
    latents: Tensor
    # For each sample, the method's own objective: first at its initial noise, last at its result.
    traces: list[list[float]] = field(default_factory=list)
    details: list[dict[str, Any]] = field(default_factory=list)  # for each sample, fit for JSON
    images: list[Image] | None = None  # the finished images, where the method has drawn them


def best_of(scores: Tensor, job: Job, name: str) -> Outcome:
    """For each sample, the first of its highest-scoring noises. `scores` is (noises, batch)."""
    chosen = scores.argmax(dim=0).tolist()
    noises = {number: job.other_noise(number) for number in set(chosen)}
    latents = torch.stack([noises[number][i] for i, number in enumerate(chosen)])
    traces = scores.cummax(dim=0).values.T.tolist()
    return Outcome(latents, traces, [{name: number} for number in chosen])
