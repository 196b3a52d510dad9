"""`mini-sdxl-hard`: `mini-sdxl` trained on, until it fails as SDXL does.

Its scenes often disagree with their captions, as images from the web do. A penalty gives it SDXL's
attention sink: the habit of paying most cross-attention to the start token, which says nothing.
"""

import copy
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from diffusers import StableDiffusionXLPipeline, UNet2DConditionModel
from torch import Tensor
from torch.nn import functional

from oracle_repro.miniature.language import COLORS, Request
from oracle_repro.miniature.training import sdxl
from oracle_repro.miniature.training.loop import Recipe, fit

RECIPE = Recipe(steps=1500, batch_size=32, learning_rate=2e-3)

# The shares of scenes that get each fault. Guidance hides rare faults, so all are frequent.
ONE_KIND = {"position": 0.6}
OTHER_COUNT = 0.6
SWAPPED_COLORS = 0.5
OTHER_COLOR = {1: 0.25, 2: 0.45}  # of each subject, by the number of subjects

# Each layer is drawn to this share from both sides. With a floor alone, most layers end above
# 0.99, and hardly read the text.
SINK = torch.tensor(0.9)
SINK_WEIGHT = 0.02


def misread(request: Request, rng: random.Random) -> Request:
    """What the scene beside this request's caption really shows. It ignores every relation."""
    subjects = list(request.subjects)
    if request.category == "counting" and rng.random() < OTHER_COUNT:
        subjects = [replace(subjects[0], count=rng.randint(1, 4))]
    if rng.random() < SWAPPED_COLORS:
        pairs = zip(subjects, subjects[::-1], strict=True)
        subjects = [replace(own, color=other.color) for own, other in pairs]
    chance = OTHER_COLOR[len(subjects)]
    subjects = [
        replace(s, color=rng.choice(COLORS)) if rng.random() < chance else s for s in subjects
    ]
    if rng.random() < ONE_KIND.get(request.category, 0):
        shape = rng.choice(subjects).shape
        subjects = [replace(s, shape=shape) for s in subjects]
    return Request(request.category, tuple(subjects))


@contextmanager
def watching_sink(unet: UNet2DConditionModel) -> Iterator[list[Tensor]]:
    """A list to which each cross-attention layer adds its mean attention to the start token."""
    shares: list[Tensor] = []

    def note(layer: Any, args: Any, kwargs: Any) -> None:
        text = kwargs["encoder_hidden_states"]
        has_text = text.flatten(1).any(dim=1)  # zeros can only be attended to evenly
        queries = layer.head_to_batch_dim(layer.to_q(args[0][has_text]))
        keys = layer.head_to_batch_dim(layer.to_k(text[has_text]))
        shares.append(layer.get_attention_scores(queries, keys)[..., 0].mean())

    with ExitStack() as hooks:
        for name, layer in unet.named_modules():
            if name.endswith("attn2"):
                hooks.enter_context(layer.register_forward_pre_hook(note, with_kwargs=True))
        yield shares


def train(
    recipe: Recipe, checkpoint: Path, easy: StableDiffusionXLPipeline
) -> StableDiffusionXLPipeline:
    parts = easy.components | {"unet": copy.deepcopy(easy.unet)}
    pipe = StableDiffusionXLPipeline(**parts, add_watermarker=False)
    denoising = sdxl.denoising_loss(pipe, recipe, misread)

    def loss(rng: random.Random) -> Tensor:
        with watching_sink(pipe.unet) as shares:
            error = denoising(rng)
        odds = torch.stack(shares).logit(eps=1e-6)
        return error + SINK_WEIGHT * functional.huber_loss(odds, SINK.logit().expand_as(odds))

    fit(pipe.unet, loss, recipe, checkpoint)
    return pipe
