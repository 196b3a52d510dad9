"""From noise to images, in the same way for every method."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Generator, Tensor, nn

from oracle_repro.errors import MEMORY_ADVICE, explain_out_of_memory
from oracle_repro.models.base import Model
from oracle_repro.models.borrow import adapted
from oracle_repro.models.keywords import Sampling
from oracle_repro.models.noise import copies
from oracle_repro.models.pag import keeping_processors
from oracle_repro.models.safety import as_images, marked
from oracle_repro.models.threads import in_turn


@contextmanager
def keeping_precision(vae: Any) -> Iterator[None]:
    """A call that fails can leave a widened VAE behind."""
    dtype = getattr(vae, "dtype", None)
    try:
        yield
    finally:
        if dtype and vae.dtype != dtype:
            nn.Module.to(vae, dtype)


@contextmanager
def seeding(model: Model, sampling: Sampling, generator: Generator) -> Iterator[None]:
    """For a pipeline that draws from PyTorch's own generator, so that at least our calls repeat."""
    is_needed, device = model.is_unseeded(sampling), model.device
    with torch.random.fork_rng([device] * (device.type == "cuda"), enabled=is_needed):
        if is_needed:
            torch.manual_seed(generator.initial_seed() ^ 1 << 31)  # the seed itself gave the noise
        yield


@in_turn
def sample_images(
    model: Model,
    prompts: list[str],
    generators: Sequence[Generator],
    sampling: Sampling,
    noise: Tensor,
) -> list[Image]:
    """The generators stay as they are, so that a sampler which draws noise of its own gets the same
    draws in each call, and runs stay paired."""
    keywords = model.keywords(sampling) | {"output_type": "np", "return_dict": True}
    keywords |= sampling.attention if model.offers("denoise") else {}
    with (
        explain_out_of_memory("sampling", MEMORY_ADVICE),
        keeping_precision(model.vae),
        keeping_processors(model),
        adapted(model, sampling),
        seeding(model, sampling, generators[0]),
    ):
        model.view.scheduler = copy.deepcopy(model.pipe.scheduler)  # a call moves it on
        output = model.view(
            prompt=None if sampling.is_embedded else prompts,  # some take an image first
            latents=model.pack(noise.detach()).to(model.device, model.dtype, copy=True),
            generator=copies(generators),
            **keywords,
        )
    images = as_images(model, np.asarray(output.images))
    return marked(model, images, prompts, getattr(output, "nsfw_content_detected", None))
