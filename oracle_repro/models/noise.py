"""From seeds or generators to starting noise, and to the generators that the sampler draws from."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from oracle_repro.errors import InputError, check_integer
from oracle_repro.models.base import Model
from oracle_repro.models.keywords import Sampling

LARGEST_SEED = 2**63 - 1
LARGEST_RMS = 3.0  # unit noise has 1; SDXL's noise has 13 once the scheduler has scaled it


def copies(generators: Sequence[Generator]) -> list[Generator]:
    return [generator.clone_state() for generator in generators]


@dataclass(frozen=True)
class Noise:
    """Noise prepared for a prompt: `pipe(prompt, latents=noise.latents, **noise.sampling)`."""

    latents: Tensor  # unit noise as the pipeline takes it, in its dtype and on its device
    initial: Tensor  # the noise that it started from, likewise
    keywords: dict[str, Any]  # `sampling` without the generators
    generators: list[Generator]  # one for each sample, if the sampler draws noise of its own

    @property
    def sampling(self) -> dict[str, Any]:
        """The pipeline keywords that the noise was prepared for. Its generators are new on each
        use, so the same call always draws the same image."""
        return self.keywords | ({"generator": copies(self.generators)} if self.generators else {})

    @property
    def moved(self) -> list[bool]:
        """For each sample, whether its noise differs from the one that it started from."""
        return (self.latents != self.initial).flatten(1).any(dim=1).tolist()


class Start(NamedTuple):
    noise: Tensor
    seeds: list[int]
    generators: list[Generator]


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
        raise InputError(f"There are {len(seed)} seeds for {count} images; give one, or one each.")
    return [check_integer("seed", each, 0, LARGEST_SEED) for each in seed]


def seeds_from(noise: Tensor, label: object) -> list[int]:
    """A seed for each sample, which depends on the label and on that sample's noise alone."""
    signs = (noise.flatten(1)[:, :64] > 0).tolist()  # its last bits differ from CPU to CPU
    return [int.from_bytes(hashlib.sha256(f"{label} {x}".encode()).digest()[:4]) for x in signs]


def draw_noise(seeds: Sequence[int], shape: Sequence[int]) -> tuple[Tensor, list[Generator]]:
    """Unit noise that depends on its seed alone, not on the batch, the device or the dtype.

    Also the generators, moved past that noise as a pipeline's own would be, for the sampler.
    """
    generators = [Generator().manual_seed(seed) for seed in seeds]
    rows = [torch.randn(tuple(shape), generator=g, dtype=torch.float32) for g in generators]
    return torch.stack(rows), generators


def from_noise(noise: Tensor) -> Start:
    """One fixed seed would give every image the same noise at each step of its sampler."""
    seeds = seeds_from(noise, "sampler")
    return Start(noise, seeds, [Generator().manual_seed(seed) for seed in seeds])


def from_generator(model: Model, given: Any, shape: tuple[int, ...], draws: int) -> Start:
    """The noise that the pipeline would draw. The generators then move on by `draws` more, as in a
    call, or the next call would start from noise that this one's sampler has used."""
    from diffusers.utils.torch_utils import randn_tensor

    each = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(generator, Generator) for generator in each):
        raise InputError("generator must be a torch.Generator, or a list of them.")
    if len(each) not in (1, shape[0]):
        raise InputError(
            f"There are {len(each)} generators for {shape[0]} images; give one, or one each."
        )
    if other := {generator.device.type for generator in each} - {"cpu", model.device.type}:
        raise InputError(f"A generator on {other.pop()} cannot draw noise on {model.device}.")
    start = from_noise(randn_tensor(shape, each, model.device, model.dtype))
    if len(set(each)) == shape[0]:  # samples that share one could not be sampled apart
        start = start._replace(generators=copies(each))
    for _ in range(draws):
        randn_tensor(shape, each, model.device, model.dtype)
    return start


def check_latents(latents: Any, shape: Sequence[int], sampling: Sampling) -> Tensor:
    if not isinstance(latents, Tensor) or not latents.is_floating_point():
        raise InputError("latents must be a tensor of floating-point numbers.")
    if latents.shape != shape:
        raise InputError(
            f"latents must have shape {tuple(shape)} for {shape[0]} image(s) at height "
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
    model: Model,
    sampling: Sampling,
    count: int,
    seed: Any = None,
    latents: Any = None,
    generator: Any = None,
) -> Start:
    for name, other in [("latents", latents), ("a generator", generator)]:
        if seed is not None and other is not None:
            raise InputError(f"Give either a seed or {name} to start from, not both.")
    shape = count, *model.latent_shape(sampling)
    if latents is not None:
        taken = model.pack(torch.empty(shape, device="meta")).shape
        latents = model.unpack(check_latents(latents, taken, sampling), sampling)
    if generator is not None:
        # Beside latents it draws too, since they may be the very noise that it would begin with.
        start = from_generator(model, generator, shape, model.draws(sampling))
    elif latents is not None:
        start = from_noise(latents)
    else:
        noise, generators = draw_noise(seeds := as_seeds(seed, count), shape[1:])
        start = Start(noise, seeds, generators)
    noise = start.noise if latents is None else latents
    # In half precision, rounding would be as large as a small step.
    wide = torch.promote_types(model.dtype, torch.float32)
    return start._replace(noise=noise.to(wide).to(model.device))
