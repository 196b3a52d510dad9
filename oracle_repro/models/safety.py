"""A pipeline's safety checker stays as its user set it. What it blanks is marked, never scored."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor

from oracle_repro.errors import NonFiniteGradientError
from oracle_repro.images import BLANKED
from oracle_repro.models.base import Model


def as_images(model: Model, pixels: NDArray[np.float32]) -> list[Image]:
    if not np.isfinite(pixels).all():  # as bytes, this would be a black image
        raise NonFiniteGradientError(
            f"Sampling gave NaN in {model.dtype}; check the model's weights, or use bfloat16 or "
            "float32."
        )
    return list(model.pipe.numpy_to_pil(pixels))


def marked(model: Model, images: list[Image], prompts: Sequence[str], flags: Any) -> list[Image]:
    """`flags` is the checker's answer, or None without one."""
    for image, prompt, flag in zip(images, prompts, () if flags is None else flags, strict=False):
        if flag:
            image.info[BLANKED] = True
            model.blanked.append(prompt)
    return images


def checked_images(model: Model, pixels: Tensor, prompts: Sequence[str]) -> list[Image]:
    """For pixels from 0 to 1 that our own sampler drew, which must not get round the checker."""
    flags = None
    if getattr(model.pipe, "safety_checker", None) is not None and pixels.isfinite().all():
        _, flags = model.view.run_safety_checker(2 * pixels - 1, model.device, model.dtype)
        pixels = pixels * pixels.new_tensor([not flag for flag in flags]).view(-1, 1, 1, 1)
    images = as_images(model, pixels.permute(0, 2, 3, 1).cpu().float().numpy())
    return marked(model, images, prompts, flags)
