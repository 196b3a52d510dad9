"""Checks a call's prompts, sampling keywords and starting noise against the pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oracle_repro.errors import InputError, check_integer
from oracle_repro.models.base import Model
from oracle_repro.models.traits import Sampling

LARGEST_SEED = 2**63 - 1
LARGEST_RMS = 3.0  # unit noise has 1; SDXL's noise has 13 once the scheduler has scaled it


@dataclass(frozen=True)
class Noise:
    """Noise prepared for a prompt: `pipe(prompt, latents=noise.latents, **noise.sampling)`."""

    latents: Tensor  # unit noise, in the pipeline's dtype and on its device
    initial: Tensor  # the noise that it started from, likewise
    sampling: dict[str, Any]  # the pipeline keywords that the noise was prepared for

    @property
    def moved(self) -> list[bool]:
        """For each sample, whether its noise differs from the one that it started from."""
        return (self.latents != self.initial).flatten(1).any(dim=1).tolist()


def as_texts(name: str, value: Any, count: int | None = None) -> list[str]:
    """A list of texts. Given a `count`, one text stands for that many."""
    texts = [value] * (count or 1) if isinstance(value, str) else value
    if (
        not isinstance(texts, list | tuple)
        or not texts
        or not all(isinstance(t, str) for t in texts)
    ):
        raise InputError(f"{name} must be a text, or a list of one or more texts.")
    if count and len(texts) != count:
        raise InputError(
            f"{name} has {len(texts)} texts for {count} prompts; give one, or one each."
        )
    try:
        "".join(texts).encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{name} holds bytes that are not text; save it as UTF-8.") from error
    return list(texts)


def plan_sampling(model: Model, **given: Any) -> Sampling:
    """Fill what is not given with the model's defaults and its own image size."""
    traits, side = model.traits, model.default_side
    keywords: dict[str, Any] = {name: getattr(traits, name, None) for name in Sampling.model_fields}
    keywords |= {"height": side, "width": side} | {k: v for k, v in given.items() if v is not None}
    sampling = Sampling(**keywords)
    model.latent_shape(sampling.height, sampling.width)
    # With SDXL's spacing, one step for every training timestep would start past the last of them.
    most_steps = model.pipe.scheduler.config.num_train_timesteps - 1
    check_integer("num_inference_steps", sampling.num_inference_steps, 1, most_steps)
    return sampling


def as_seeds(seed: Any, count: int) -> list[int]:
    """A seed for each sample: those given, or counting up from one."""
    if seed is None:
        seed = int(torch.randint(2**31, ()))
    if isinstance(seed, Tensor | np.ndarray):
        seed = seed.tolist()
    if not isinstance(seed, list | tuple | range):
        first = check_integer("seed", seed, 0, LARGEST_SEED)
        return list(range(first, first + count))
    if len(seed) != count:
        raise InputError(f"There are {len(seed)} seeds for {count} prompts; give one, or one each.")
    return [check_integer("seed", each, 0, LARGEST_SEED) for each in seed]


def draw_noise(seeds: Sequence[int], shape: Sequence[int]) -> tuple[Tensor, list[torch.Generator]]:
    """Unit noise that depends on its seed alone, not on the batch, the device or the dtype.

    Also the generators, moved past that noise as a pipeline's own would be, for the sampler.
    """
    generators = [torch.Generator().manual_seed(seed) for seed in seeds]
    rows = [torch.randn(tuple(shape), generator=g, dtype=torch.float32) for g in generators]
    return torch.stack(rows), generators


def check_latents(latents: Any, count: int, shape: Sequence[int], sampling: Sampling) -> Tensor:
    if not isinstance(latents, Tensor) or not latents.is_floating_point():
        raise InputError("latents must be a tensor of floating-point numbers.")
    if latents.shape != (count, *shape):
        raise InputError(
            f"latents must have shape {(count, *shape)} for {count} prompt(s) at height "
            f"{sampling.height} and width {sampling.width}, not {tuple(latents.shape)}."
        )
    for rms in latents.detach().float().flatten(1).square().mean(dim=1).sqrt().tolist():
        if not 0 < rms <= LARGEST_RMS:
            raise InputError(
                "latents must be finite unit-variance noise, not yet scaled by the scheduler, "
                f"but a sample's root mean square is {rms:.3g}."
            )
    return latents.detach().clone()


@torch.inference_mode(False)  # or no gradient could reach it
def starting_noise(
    model: Model, sampling: Sampling, seeds: Sequence[int], latents: Any = None
) -> Tensor:
    shape = model.latent_shape(sampling.height, sampling.width)
    if latents is None:
        noise, _ = draw_noise(seeds, shape)
    else:
        noise = check_latents(latents, len(seeds), shape, sampling)
    # In half precision, rounding would be as large as a small step.
    return noise.to(torch.promote_types(model.dtype, torch.float32)).to(model.device)
