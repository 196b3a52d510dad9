"""A pipeline's true objective, in the form that the other modules take."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from oracle_repro.backbones import backbone_for
from oracle_repro.backbones.attention import AttentionObjective
from oracle_repro.backbones.borrow import borrowed
from oracle_repro.backbones.inputs import draw_noise, plan_sampling
from oracle_repro.method.loop import Objective
from oracle_repro.method.settings import Settings


@contextmanager
def true_objective(
    pipe: Any, prompts: list[str], seed: int, **keywords: Any
) -> Iterator[tuple[Objective, Tensor]]:
    """Eq. 12 as a function of rows, and a Gaussian row for each prompt. `keywords` change the
    sampling, which is otherwise §5.1's."""
    backbone = backbone_for(pipe)
    sampling, defaults = plan_sampling(backbone, **keywords), backbone.defaults()
    shape = backbone.latent_shape(sampling.height, sampling.width)
    with borrowed(backbone):
        settings = Settings(defaults.eta, defaults.steps)
        objective = AttentionObjective(backbone, prompts, sampling, settings)
        noise, _ = draw_noise(range(seed, seed + len(prompts)), shape)
        rows = noise.flatten(1).to(
            backbone.device, torch.promote_types(backbone.dtype, noise.dtype)
        )
        yield (lambda z: objective(z.reshape(-1, *shape))), rows
