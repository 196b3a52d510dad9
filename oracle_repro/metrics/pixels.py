"""From an image to a network's input."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL.Image import Image, Resampling
from torch import Tensor
from torch.nn import functional

Statistics = tuple[Sequence[float], Sequence[float]]  # each channel's mean and deviation
CLIP: Statistics = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
IMAGENET: Statistics = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP_SIDE = 224


def to_tensor(image: Image) -> Tensor:
    """(3, height, width), from 0 to 1."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1).float() / 255


def in_threads(prepare: Callable[[Image], Tensor], images: Sequence[Image]) -> list[Tensor]:
    """Pillow resizes without Python's lock. For small images, threads would cost more than that."""
    if len(images) < 2 or images[0].width * images[0].height < 256**2:
        return list(map(prepare, images))
    with ThreadPoolExecutor() as pool:
        return list(pool.map(prepare, images))


def normalise(pixels: Tensor, statistics: Statistics = CLIP) -> Tensor:
    mean, deviation = (pixels.new_tensor(values)[:, None, None] for values in statistics)
    return (pixels - mean) / deviation


def covering(width: int, height: int, side: int) -> tuple[int, int]:
    """The size at which the shorter edge is `side`."""
    shorter = min(width, height)
    return side * width // shorter, side * height // shorter


def centre_square(
    image: Image,
    side: int = CLIP_SIDE,
    resampling: Resampling = Resampling.BICUBIC,
    offset: Callable[[float], int] = round,
) -> Tensor:
    """Pillow's resize and a centre crop. torchvision rounds the offset; transformers floors it."""
    image = image.resize(covering(*image.size, side), resampling)
    left, top = (offset((length - side) / 2) for length in image.size)
    return to_tensor(image.crop((left, top, left + side, top + side)))


def squashed(image: Image, side: int) -> Tensor:
    """The whole image as a square, with nothing cropped."""
    return to_tensor(image.resize((side, side), Resampling.BICUBIC))


def bicubic(pixels: Tensor, width: int, height: int) -> Tensor:
    return functional.interpolate(pixels, (height, width), mode="bicubic", antialias=True)


def centre_square_pixels(pixels: Tensor, side: int = CLIP_SIDE) -> Tensor:
    """`centre_square` for a batch of tensors, without its rounding to bytes."""
    width, height = covering(pixels.shape[3], pixels.shape[2], side)
    left, top = round((width - side) / 2), round((height - side) / 2)
    return bicubic(pixels, width, height)[..., top : top + side, left : left + side]
