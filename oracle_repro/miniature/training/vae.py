"""The autoencoder between 64×64 images and 4×16×16 latents."""

import random
from pathlib import Path

import torch
from diffusers import AutoencoderKL
from torch import Tensor
from torch.nn import functional

from oracle_repro.miniature.scenes import BACKGROUND, CELL, IMAGE_SIZE
from oracle_repro.miniature.training.data import draw_examples, pixels
from oracle_repro.miniature.training.loop import Recipe, fit

RECIPE = Recipe(steps=2000, batch_size=8, learning_rate=6e-3)

# SDXL's schedule stops short of pure noise. With few, large objects, latents of unit variance
# would still show their layout at the first timestep, which sampling from pure noise never does.
LATENT_RMS = 0.5


def build() -> AutoencoderKL:
    return AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
        block_out_channels=(8, 16, 32),
        layers_per_block=1,
        latent_channels=4,
        norm_num_groups=2,
        mid_block_add_attention=False,
        sample_size=IMAGE_SIZE,
    )


def thumbnail(images: Tensor) -> Tensor:
    """Each cell's mean colour above the background, and how much of an edge it holds."""
    ink = images - (torch.tensor(BACKGROUND)[:, None, None] / 127.5 - 1)
    mean = functional.avg_pool2d(ink, CELL)
    variance = (functional.avg_pool2d(ink**2, CELL) - mean**2).clamp(min=0)
    return torch.cat([mean, variance.sum(1, keepdim=True).sqrt()], dim=1)


def train(recipe: Recipe, checkpoint: Path) -> AutoencoderKL:
    torch.manual_seed(recipe.seed)
    vae = build().to(memory_format=torch.channels_last)

    def loss(rng: random.Random) -> Tensor:
        images = pixels(draw_examples(recipe.batch_size, rng))
        posterior = vae.encode(images).latent_dist
        # Noise teaches the decoder to forgive a denoiser's small errors.
        noise = 0.2 * torch.rand(len(images), 1, 1, 1) * torch.randn_like(posterior.mean)
        decoded = vae.decode(posterior.sample() + noise).sample
        # In place of a KL term: latents that stay near a thumbnail are smooth and easy to model.
        prior = functional.mse_loss(posterior.mean, thumbnail(images))
        return functional.smooth_l1_loss(decoded, images, beta=0.1) + 0.2 * prior

    fit(vae, loss, recipe, checkpoint)
    with torch.no_grad():
        latents = vae.encode(pixels(draw_examples(256, random.Random(recipe.seed)))).latent_dist
    scale = LATENT_RMS / latents.mean.square().mean().sqrt().item()
    vae.register_to_config(scaling_factor=round(scale, 4))
    return vae
