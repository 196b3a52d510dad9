"""From noise to images, in the same way for every method."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor, nn

from oracle_repro.errors import MEMORY_ADVICE, NonFiniteGradientError, explain_out_of_memory
from oracle_repro.models.base import Model
from oracle_repro.models.families import model_for
from oracle_repro.models.inputs import draw_noise
from oracle_repro.models.threads import in_turn


@in_turn
def sample_images(
    pipe: Any,
    prompts: list[str],
    seeds: Sequence[int],
    sampling: Mapping[str, Any],
    latents: Tensor | None = None,
) -> list[Image]:
    """Images from `latents`, or else from each seed's Gaussian noise.

    Either way a sampler that draws noise of its own gets the same draws, so runs stay paired.
    """
    model = model_for(pipe)
    shape = model.latent_shape(sampling["height"], sampling["width"])
    with explain_out_of_memory("sampling", MEMORY_ADVICE), ExitStack() as undo:
        # A call that fails can leave a widened VAE behind.
        undo.callback(nn.Module.to, pipe.vae, pipe.vae.dtype)
        model.view.scheduler = copy.deepcopy(pipe.scheduler)  # a call moves it on
        gaussian, generators = draw_noise(seeds, shape)
        start = (gaussian if latents is None else latents.detach()).to(model.device, model.dtype)
        pixels = model.view(
            prompts, latents=start, generator=generators, output_type="np", **sampling
        ).images
    return as_images(model, pixels)


def as_images(model: Model, pixels: NDArray[np.float32]) -> list[Image]:
    if not np.isfinite(pixels).all():  # as bytes, this would be a black image
        raise NonFiniteGradientError(
            f"Sampling gave NaN in {model.dtype}; check the model's weights, or use bfloat16 or "
            "float32."
        )
    return list(model.pipe.numpy_to_pil(pixels))
