"""`mini-npnet`: Golden Noise's network for `mini-sdxl`, trained on re-denoised pairs."""

import random
from pathlib import Path

import torch
from diffusers import StableDiffusionXLPipeline
from torch import Tensor
from torch.nn import functional

from oracle_repro.methods.golden_noise.network import NPNet, small_residual
from oracle_repro.miniature.training.data import draw_examples
from oracle_repro.miniature.training.latents import draw_batch
from oracle_repro.miniature.training.loop import Recipe, fit
from oracle_repro.miniature.training.sdxl import encode_texts
from oracle_repro.models.families import model_for
from oracle_repro.models.inputs import plan_sampling
from oracle_repro.models.levels import Level, descend, move

RECIPE = Recipe(steps=1000, batch_size=32, learning_rate=2e-3)

PAIRS_PER_STEP = 6
GRID_STEPS, GUIDANCE = 10, 5.5


@torch.no_grad()
def re_denoise(pipe: StableDiffusionXLPipeline, z: Tensor, texts: list[str]) -> Tensor:
    """One guided DDIM step, undone without guidance. What is left is some of the guidance."""
    model = model_for(pipe)
    sampling, kind = plan_sampling(model), model.output_kind
    first, second = model.levels(GRID_STEPS)[:2]
    x = descend(model.predictor(texts, sampling, GUIDANCE), kind, z, [first, second])
    # What a network that predicts ε would say of x, given the first timestep.
    output = model.predictor(texts, sampling, 1)(x, first.timestep)
    epsilon = move(x, output, kind, first, Level(0, signal=0, noise=1))
    return move(x, epsilon, "epsilon", second, first)


def train(recipe: Recipe, checkpoint: Path, pipe: StableDiffusionXLPipeline) -> NPNet:
    torch.manual_seed(recipe.seed)
    rng, side = random.Random(recipe.seed), pipe.unet.config.sample_size
    pool: list[tuple[Tensor, Tensor, Tensor]] = []
    while len(pool) < max(recipe.batch_size, PAIRS_PER_STEP * recipe.steps):
        texts = [example.text for example in draw_examples(32, rng)]
        z = torch.randn(len(texts), 4, side, side)
        pool += zip(z, encode_texts(pipe, texts)[0], re_denoise(pipe, z, texts), strict=True)
    network = NPNet(side, pool[0][1].numel(), small_residual())

    def loss(rng: random.Random) -> Tensor:
        z, states, target = draw_batch(pool, recipe.batch_size, rng)
        return functional.mse_loss(network(z, states), target)

    fit(network, loss, recipe, checkpoint)
    return network
