"""From noise to images, in the same way for every method."""

from collections.abc import Mapping, Sequence
from typing import Any

from PIL.Image import Image
from torch import Tensor

from oracle_repro.backbones import backbone_for
from oracle_repro.backbones.inputs import draw_noise
from oracle_repro.errors import MEMORY_ADVICE, explain_out_of_memory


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
    backbone = backbone_for(pipe)
    shape = backbone.latent_shape(sampling["height"], sampling["width"])
    with explain_out_of_memory("sampling", MEMORY_ADVICE):
        gaussian, generators = draw_noise(seeds, shape)
        start = (gaussian if latents is None else latents).to(backbone.device, backbone.dtype)
        return list(pipe(prompts, latents=start, generator=generators, **sampling).images)
