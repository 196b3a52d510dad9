"""One ControlNet or several beside a UNet, called as diffusers' pipelines call them."""

from typing import Any

import torch
from torch import Tensor

from oracle_repro.errors import InputError
from oracle_repro.models.base import STEP, Conditioning, Model
from oracle_repro.models.keywords import Sampling

SPAN = ("control_guidance_start", "control_guidance_end")
KEYWORDS = frozenset({"image", "controlnet_conditioning_scale", "guess_mode", *SPAN})


def has_several(model: Model) -> bool:
    return hasattr(model.pipe.controlnet, "nets")


def nets(model: Model) -> list[Any]:
    return list(model.pipe.controlnet.nets) if has_several(model) else [model.pipe.controlnet]


def pixels(model: Model, image: Any, height: Any, width: Any) -> list[Tensor]:
    """For each ControlNet, its one image or one for each prompt, from 0 to 1."""
    several, prepare = has_several(model), model.view.control_image_processor.preprocess
    if image is None or (several and not isinstance(image, list)):
        wanted = "a list with an image for each ControlNet" if several else "its control image"
        raise InputError(f"A ControlNet pipeline needs {wanted}, as image=.")
    if several and all(isinstance(each, list) for each in image):  # a list for each prompt
        image = [list(each) for each in zip(*image, strict=False)]
    try:
        return [prepare(x, height=height, width=width) for x in (image if several else [image])]
    except (IndexError, RuntimeError, ValueError) as error:
        raise InputError(f"The control image cannot be read: {error}") from error


def size_of(model: Model, given: dict[str, Any]) -> dict[str, int]:
    """By default the image is as large as the control image."""
    first = pixels(model, given.get("image"), None, None)[0]
    return {"height": first.shape[2], "width": first.shape[3]}


def for_each(model: Model, sampling: Sampling, name: str) -> list[float]:
    value = model.keyword(sampling, name)
    return value if isinstance(value, list) else [value] * len(nets(model))


def in_one_form(model: Model, sampling: Sampling) -> Sampling:
    """Tensors, unlike the other forms that the pipeline takes, can be cut into samples."""
    images = pixels(model, sampling.get("image"), sampling.height, sampling.width)
    spans = {name: for_each(model, sampling, name) for name in SPAN}
    return sampling.changed(image=images if has_several(model) else images[0], **spans)


def guesses(model: Model, sampling: Sampling) -> bool:
    return bool(sampling.get("guess_mode") or nets(model)[0].config.global_pool_conditions)


def with_images(model: Model, texts: list[Conditioning], sampling: Sampling) -> list[Conditioning]:
    images = sampling.get("image") if has_several(model) else [sampling.get("image")]
    shared = {f"control {i}": image.to(model.device) for i, image in enumerate(images)}
    ones = torch.ones(len(images[0]), 1, 1, 1, device=model.device)
    # In guess mode, the unconditional branch is not controlled.
    shares = [0 * ones if guesses(model, sampling) else ones, ones][-len(texts) :]
    return [t | shared | {"controlled": x} for t, x in zip(texts, shares, strict=True)]


def strengths(
    model: Model, timestep: Tensor, text: Conditioning, sampling: Sampling
) -> list[float]:
    """Each ControlNet's scale, or 0 outside its share of the steps."""
    scales = for_each(model, sampling, "controlnet_conditioning_scale")[: len(nets(model))]
    starts, ends = (for_each(model, sampling, name) for name in SPAN)
    if max(starts) <= 0 and min(ends) >= 1:
        return scales
    timesteps = model.scheduler_for(sampling).timesteps
    step, steps = int(text.get(STEP, (timesteps > timestep.item()).sum())), len(timesteps)
    spans = zip(scales, starts, ends, strict=True)
    return [x * (start <= step / steps and (step + 1) / steps <= end) for x, start, end in spans]


def residuals(
    model: Model,
    x: Tensor,
    timestep: Tensor,
    text: Conditioning,
    sampling: Sampling,
    conditions: dict[str, Any],
) -> dict[str, Any]:
    """What the ControlNets add inside the UNet, as its keywords."""
    scales = strengths(model, timestep, text, sampling)
    images = [text[f"control {i}"] for i in range(len(scales))]
    several, share = has_several(model), text["controlled"]
    down, mid = model.pipe.controlnet(
        x,
        timestep,
        controlnet_cond=images if several else images[0],
        conditioning_scale=scales if several else scales[0],
        guess_mode=guesses(model, sampling),
        return_dict=False,
        **conditions,
    )
    return {
        "down_block_additional_residuals": [share * each for each in down],
        "mid_block_additional_residual": share * mid,
    }
