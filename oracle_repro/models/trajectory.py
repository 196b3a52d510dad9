"""Sampling that can be watched, paused and pruned."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any, Self

import torch
from PIL.Image import Image
from torch import Tensor

from oracle_repro.errors import InputError, check_integer
from oracle_repro.models.base import Conditioning, Model
from oracle_repro.models.borrow import differentiable_vae
from oracle_repro.models.inputs import check_latents, draw_noise
from oracle_repro.models.levels import CLEAN, Level, level_at, move
from oracle_repro.models.sampling import as_images
from oracle_repro.models.traits import Sampling


def step_keywords(scheduler: Any, generator: Any) -> dict[str, Any]:
    takes = inspect.signature(scheduler.step).parameters
    return {k: v for k, v in {"generator": generator, "eta": 0.0}.items() if k in takes}


def adds_noise(model: Model, sampling: Sampling) -> bool:
    """Whether the sampler draws noise of its own. One that does not takes zeros to zeros."""
    scheduler, x = model.scheduler_for(sampling), torch.zeros(1, 4, 2, 2)
    extra = step_keywords(scheduler, torch.Generator().manual_seed(0))
    with torch.random.fork_rng(devices=[]):  # a scheduler may take no generator
        for timestep in scheduler.timesteps[:2]:  # one of second order adds none in its first
            if hasattr(scheduler, "scale_model_input"):
                scheduler.scale_model_input(x, timestep)
            x = scheduler.step(0 * x, timestep, x, **extra).prev_sample
    return bool(x.any())


class Trajectory:
    """A batch of unit noise on its way to images, one step of the pipeline's scheduler at a time.

    Each row ends in the image that `pipe(...)` draws from that row's noise and seed, whichever
    other rows were dropped on the way. A method gets one from `job.trajectory()`.

    >>> def brighter_of_two(job):
    ...     noises = torch.cat([job.initial, job.other_noise(1)])
    ...     both = job.trajectory(noises)
    ...     both.step(both.steps // 2)
    ...     brightness = both.preview().mean(dim=(1, 2, 3)).view(2, count := len(job.initial))
    ...     rows = [count * int(best) + i for i, best in enumerate(brightness.argmax(dim=0))]
    ...     return Outcome(noises[rows], images=both.select(rows).finish())
    """

    @torch.no_grad()
    def __init__(
        self, model: Model, texts: list[str], seeds: Sequence[int], sampling: Sampling, z: Tensor
    ) -> None:
        """`z` may hold several batches. The networks see one at a time, so that they fit."""
        shape = model.latent_shape(sampling.height, sampling.width)
        times = max(1, len(z) // len(texts))
        z = check_latents(z, times * len(texts), shape, sampling).to(model.device, model.dtype)
        self.model, self.sampling, self.batch_size = model, sampling, len(texts)
        self.scheduler = model.scheduler_for(sampling, device=model.device)
        self.steps, self.taken = len(self.scheduler.timesteps), 0
        self.latents = z * getattr(self.scheduler, "init_noise_sigma", 1)  # as the sampler has them
        _, self.generators = draw_noise([*seeds] * times, shape)
        guided = model.guides(sampling.guidance_scale)
        encoded = model.encode(texts, sampling.negatives(len(texts)), guided)
        self.texts = self.rows_of(encoded, list(range(len(texts))) * times)
        self._outputs: list[Tensor] = []

    @staticmethod
    def rows_of(texts: list[Conditioning], rows: list[int] | slice) -> list[Conditioning]:
        return [{key: x[rows] for key, x in text.items()} for text in texts]

    @property
    def done(self) -> bool:
        return self.taken == self.steps

    @property
    def timestep(self) -> Tensor:
        if self.done:
            raise InputError("The trajectory has taken its last step, and has no next one.")
        timestep: Tensor = self.scheduler.timesteps[self.taken]
        return timestep

    @property
    def level(self) -> Level:
        """How much signal and noise the denoiser's input has."""
        return level_at(self.scheduler, self.model.output_kind, self.timestep.item())

    def scaled(self) -> Tensor:
        """The denoiser's input."""
        scale = getattr(self.scheduler, "scale_model_input", lambda x, _: x)
        scaled: Tensor = scale(self.latents, self.timestep)
        return scaled

    @torch.no_grad()
    def branches(self) -> list[Tensor]:
        """The denoiser's outputs for the next step, each shaped as the latents: the unconditional
        one if there is guidance, then the conditional. That step reuses them, so they are free."""
        if not self._outputs:
            self._outputs = self._denoise(self.scaled(), self.timestep)
        return self._outputs

    def _denoise(self, scaled: Tensor, timestep: Tensor) -> list[Tensor]:
        count, parts = len(self.texts), []
        for start in range(0, len(scaled), self.batch_size):
            rows = slice(start, start + self.batch_size)
            x, text = torch.cat([scaled[rows]] * count), self.rows_of(self.texts, rows)
            output = self.model.denoise(x, timestep, self.model.join(text), self.sampling)
            parts.append(output.chunk(count))
        return [torch.cat(branch) for branch in zip(*parts, strict=True)]

    def guided(self, branches: list[Tensor] | None = None) -> Tensor:
        first, *second = branches or self.branches()
        return first + self.sampling.guidance_scale * (second[0] - first) if second else first

    @torch.no_grad()
    def step(self, count: int = 1) -> None:
        """Take this many steps, or as many as are left."""
        extra = step_keywords(self.scheduler, self.generators)
        for _ in range(min(count, self.steps - self.taken)):
            ahead = self.scheduler.step(self.guided(), self.timestep, self.latents, **extra)
            self.latents, self._outputs = ahead.prev_sample.to(self.latents.dtype), []
            self.taken += 1

    @torch.no_grad()
    def clean(self, stops: Sequence[int] = ()) -> Tensor:
        """The finished latents, as the denoiser now predicts them. With `stops`, which are the
        numbers of later steps, it first leaps to each in turn, at the cost of one step a leap."""
        if self.done:
            return self.latents
        kind, wide = self.model.output_kind, torch.promote_types(self.model.dtype, torch.float32)
        x, output, level, now = self.scaled().to(wide), self.guided(), self.level, self.taken
        for stop in stops:
            now = check_integer("A stop", stop, now + 1, self.steps - 1)
            ahead = level_at(self.scheduler, kind, (time := self.scheduler.timesteps[now]).item())
            x, level = move(x, output.to(wide), kind, level, ahead), ahead
            output = self.guided(self._denoise(x.to(self.model.dtype), time))
        return move(x, output.to(wide), kind, level, CLEAN)

    @torch.no_grad()
    def preview(self, stops: Sequence[int] = ()) -> Tensor:
        """`clean` as pixels from 0 to 1, (rows, 3, height, width). It costs one decoding. With
        `stops` it is a draft of the image, and the trajectory still stays where it is."""
        clean = self.clean(stops)
        with differentiable_vae(vae := self.model.pipe.vae):
            parts = torch.split(clean.to(vae.dtype), self.batch_size)
            return torch.cat([self.model.decode(part, self.sampling) for part in parts])

    def select(self, rows: Sequence[int] | Tensor) -> Self:
        """These rows, in this order, as a trajectory of their own. This one stays as it is."""
        given = rows.tolist() if isinstance(rows, Tensor) else rows
        rows = [check_integer("A row", row, 0, len(self.latents) - 1) for row in given]
        if not rows:
            raise InputError("Select one row or more.")

        def sliced(state: Any) -> Any:
            """A scheduler of higher order keeps earlier outputs, alone or in lists."""
            if isinstance(state, list):
                return [sliced(each) for each in state]
            has_rows = isinstance(state, Tensor) and state.shape == self.latents.shape
            return state[rows] if has_rows else state

        part = copy.copy(self)
        part.scheduler = copy.copy(self.scheduler)
        vars(part.scheduler).update({k: sliced(v) for k, v in vars(self.scheduler).items()})
        part.latents, part._outputs = sliced([self.latents, self._outputs])
        part.generators = [self.generators[row].clone_state() for row in rows]
        part.texts = self.rows_of(self.texts, rows)
        return part

    def finish(self) -> list[Image]:
        self.step(self.steps)
        pixels = self.preview()
        if watermark := getattr(self.model.pipe, "watermark", None):
            pixels = watermark.apply_watermark(2 * pixels - 1) / 2 + 0.5
        return as_images(self.model, pixels.permute(0, 2, 3, 1).cpu().float().numpy())
