"""Sampling that can be watched, paused and pruned."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Self

import torch
from PIL.Image import Image
from torch import Tensor

from oracle_repro.errors import InputError, check_integer
from oracle_repro.models.base import STEP, Conditioning, Model
from oracle_repro.models.borrow import differentiable_vae
from oracle_repro.models.keywords import Sampling
from oracle_repro.models.levels import CLEAN, Level, level_at, move
from oracle_repro.models.noise import check_latents, copies
from oracle_repro.models.pag import pag_scale, perturbing
from oracle_repro.models.safety import checked_images
from oracle_repro.models.schedulers import step_keywords


def rows_in(state: Any, rows: list[int], shape: torch.Size) -> Any:
    """A scheduler of higher order keeps earlier outputs of this shape, alone or in lists."""
    if isinstance(state, list):
        return [rows_in(each, rows, shape) for each in state]
    return state[rows] if isinstance(state, Tensor) and state.shape == shape else state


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
        self,
        model: Model,
        texts: list[str],
        generators: Sequence[torch.Generator],
        sampling: Sampling,
        z: Tensor,
    ) -> None:
        """`z` may hold several batches. The networks see one at a time, so that they fit."""
        times = max(1, len(z) // len(texts))
        z = check_latents(z, (times * len(texts), *model.latent_shape(sampling)), sampling)
        z = z.to(model.device, model.dtype)
        self.model, self.sampling, self.batch_size = model, sampling, len(texts)
        self.scheduler = model.scheduler_for(sampling, device=model.device)
        self.steps, self.taken = len(self.scheduler.timesteps), 0
        self.latents = z * getattr(self.scheduler, "init_noise_sigma", 1)  # as the sampler has them
        self.generators, self.prompts = copies([*generators] * times), texts * times
        self.scale, self.is_perturbed = model.guidance(sampling), pag_scale(model, sampling) > 0
        encoded = model.encode(texts, sampling, self.scale > 1)
        encoded += encoded[-1:] * self.is_perturbed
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

    def branches(self) -> list[Tensor]:
        """The denoiser's outputs for the next step, each shaped as the latents: the unconditional
        one if there is guidance, then the conditional. That step reuses them, so they are free."""
        return self._next_outputs()[: 1 + (self.scale > 1)]

    @torch.no_grad()
    def _next_outputs(self) -> list[Tensor]:
        if not self._outputs:
            self._outputs = self._denoise(self.scaled(), self.timestep, self.taken)
        return self._outputs

    def _denoise(self, scaled: Tensor, timestep: Tensor, step: int) -> list[Tensor]:
        model, count, parts = self.model, len(self.texts), []
        with perturbing(model, self.scale > 1) if self.is_perturbed else nullcontext():
            for start in range(0, len(scaled), self.batch_size):
                rows = slice(start, start + self.batch_size)
                text = model.join(self.rows_of(self.texts, rows)) | {STEP: torch.tensor(step)}
                x = torch.cat([scaled[rows]] * count)
                parts.append(model.denoise(x, timestep, text, self.sampling).chunk(count))
        return [torch.cat(branch) for branch in zip(*parts, strict=True)]

    def guided(self) -> Tensor:
        """The output that the next step takes."""
        return self._guide(self._next_outputs(), self.timestep)

    def _guide(self, outputs: list[Tensor], timestep: Tensor) -> Tensor:
        from diffusers.pipelines.stable_diffusion.pipeline_stable_diffusion import rescale_noise_cfg

        result = conditional = outputs[is_guided := self.scale > 1]
        if is_guided:
            result = outputs[0] + self.scale * (conditional - outputs[0])
        if self.is_perturbed:
            scale = pag_scale(self.model, self.sampling, timestep.item())
            result = result + scale * (conditional - outputs[-1])
        if is_guided and (share := self.sampling.get("guidance_rescale", 0)) > 0:
            result = rescale_noise_cfg(result, conditional, share)
        return result

    @torch.no_grad()
    def step(self, count: int = 1) -> None:
        """Take this many steps, or as many as are left."""
        extra = step_keywords(self.scheduler, self.sampling, self.generators)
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
            output = self._guide(self._denoise(x.to(self.model.dtype), time, now), time)
        return move(x, output.to(wide), kind, level, CLEAN)

    @torch.no_grad()
    def preview(self, stops: Sequence[int] = ()) -> Tensor:
        """`clean` as pixels from 0 to 1, (rows, 3, height, width). It costs one decoding. With
        `stops` it is a draft of the image, and the trajectory still stays where it is."""
        clean = self.clean(stops)
        with differentiable_vae(self.model):
            parts = torch.split(clean.to(self.model.pipe.vae.dtype), self.batch_size)
            return torch.cat([self.model.decode(part, self.sampling) for part in parts])

    def select(self, rows: Sequence[int] | Tensor) -> Self:
        """These rows, in this order, as a trajectory of their own. This one stays as it is."""
        given = rows.tolist() if isinstance(rows, Tensor) else rows
        rows = [check_integer("A row", row, 0, len(self.latents) - 1) for row in given]
        if not rows:
            raise InputError("Select one row or more.")
        sliced = partial(rows_in, rows=rows, shape=self.latents.shape)
        part = copy.copy(self)
        part.scheduler = copy.copy(self.scheduler)
        vars(part.scheduler).update({k: sliced(v) for k, v in vars(self.scheduler).items()})
        part.latents, part._outputs = sliced([self.latents, self._outputs])
        part.generators = copies([self.generators[row] for row in rows])
        part.prompts = [self.prompts[row] for row in rows]
        part.texts = self.rows_of(self.texts, rows)
        return part

    @torch.no_grad()
    def finish(self) -> list[Image]:
        self.step(self.steps)
        pixels = self.preview()
        if watermark := getattr(self.model.pipe, "watermark", None):
            pixels = watermark.apply_watermark(2 * pixels - 1) / 2 + 0.5
        return checked_images(self.model, pixels, self.prompts)
