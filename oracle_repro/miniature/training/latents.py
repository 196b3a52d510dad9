"""What a denoiser trains on: the examples' latents beside their encoded texts."""

import random
from collections.abc import Callable

import torch
from diffusers import AutoencoderKL
from torch import Tensor

from oracle_repro.miniature.training.data import Example, Reading, draw_examples, faithful, pixels
from oracle_repro.miniature.training.loop import Recipe

EXAMPLES_PER_STEP = 8  # the pool is encoded once, and each example is then seen about four times
TEXT_DROPOUT = 0.1
# Guidance pushes away from the unconditional scenes. Were they all as crowded as the captioned
# ones, it would erase a lone shape, so this share of them is empty.
EMPTY_SHARE = 0.4

Pool = list[tuple[Tensor, Tensor, Tensor]]  # latent, text states and pooled text


@torch.no_grad()
def encode(vae: AutoencoderKL, examples: list[Example]) -> Tensor:
    latents: Tensor = vae.encode(pixels(examples)).latent_dist.mean * vae.config.scaling_factor
    return latents


@torch.no_grad()
def encode_pool(
    encode_scenes: Callable[[list[Example]], Tensor],
    encode_texts: Callable[[list[str]], tuple[Tensor, Tensor]],
    recipe: Recipe,
    read: Reading = faithful,
) -> Pool:
    rng = random.Random(recipe.seed)
    pool: Pool = []
    texts: dict[str, tuple[Tensor, Tensor]] = {}
    while len(pool) < max(recipe.batch_size, EXAMPLES_PER_STEP * recipe.steps):
        examples = draw_examples(64, rng, read)
        if new := sorted({example.text for example in examples} - texts.keys()):
            texts |= dict(zip(new, zip(*encode_texts(new), strict=True), strict=True))
        latents = encode_scenes(examples)
        pool += [(z, *texts[e.text]) for z, e in zip(latents, examples, strict=True)]
    return pool


def draw_batch(pool: Pool, count: int, rng: random.Random) -> list[Tensor]:
    return [torch.stack(part) for part in zip(*rng.sample(pool, count), strict=True)]


def drop_texts(clean: Tensor, empty: Tensor) -> tuple[Tensor, Tensor]:
    """Which examples keep their text, as (batch, 1); and the latents, some now the empty scene."""
    has_text = torch.rand(len(clean), 1) > TEXT_DROPOUT
    keeps_scene = has_text | (torch.rand(len(clean), 1) > EMPTY_SHARE)
    return has_text, clean.where(keeps_scene[..., None, None], empty)


def stratified(count: int) -> Tensor:
    """One uniform draw from each of `count` equal parts of [0, 1), which steadies the loss."""
    return (torch.arange(count) + torch.rand(count)) / count
