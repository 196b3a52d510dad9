"""`mini-turbo`: `mini-sdxl` distilled to one step, by distribution matching (Yin et al. 2024).

A critic learns to denoise the student's images. Where the guided teacher would denoise one
differently from the critic, the student moves that way.
"""

import copy
import random
from pathlib import Path

import torch
from diffusers import EulerAncestralDiscreteScheduler, StableDiffusionXLPipeline
from torch import Tensor, nn
from torch.nn import functional

from oracle_repro.miniature.training.data import draw_examples
from oracle_repro.miniature.training.latents import stratified
from oracle_repro.miniature.training.loop import Recipe, fit
from oracle_repro.miniature.training.sdxl import diffuse, encode_texts, velocity

RECIPE = Recipe(steps=3000, batch_size=16, learning_rate=6e-4)

TEACHER_GUIDANCE = 3.0


def train(
    recipe: Recipe, checkpoint: Path, pipe: StableDiffusionXLPipeline
) -> StableDiffusionXLPipeline:
    teacher, n = pipe.unet, recipe.batch_size
    student, critic = copy.deepcopy(teacher), copy.deepcopy(teacher)
    signals = pipe.scheduler.alphas_cumprod
    last = torch.full((n,), len(signals) - 1)

    def loss(rng: random.Random) -> Tensor:
        states, pooled = encode_texts(pipe, [example.text for example in draw_examples(n, rng)])
        # The sampler's one step: its input is the noise times the spread of the last timestep.
        spread = (1 - signals[-1]).sqrt()
        start = spread * torch.randn(n, 4, *[teacher.config.sample_size] * 2)
        drawn = signals[-1].sqrt() * start - spread * velocity(student, start, last, states, pooled)

        timesteps = (20 + 960 * stratified(n) ** 0.8).long()
        noisy, target = diffuse(drawn.detach(), signals[timesteps])
        criticised = velocity(critic, noisy, timesteps, states, pooled)
        with torch.no_grad():
            free = velocity(teacher, noisy, timesteps, 0 * states, 0 * pooled)
            conditional = velocity(teacher, noisy, timesteps, states, pooled)
            guided = free + TEACHER_GUIDANCE * (conditional - free)
            # Relative to the teacher's error, so that every noise level counts alike.
            push = (guided - criticised) / (guided - target).abs().mean((1, 2, 3), keepdim=True)
        matching: Tensor = (drawn * push).mean()
        return functional.mse_loss(criticised, target) + 0.1 * matching

    fit(nn.ModuleList([student, critic]), loss, recipe, checkpoint)
    scheduler = EulerAncestralDiscreteScheduler.from_config(
        pipe.scheduler.config, timestep_spacing="trailing"
    )
    parts = pipe.components | {"unet": student, "scheduler": scheduler}
    return StableDiffusionXLPipeline(**parts, add_watermarker=False)
