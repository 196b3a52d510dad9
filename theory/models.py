"""A pipeline's true objective, in the form that the other modules take."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from oracle_repro.methods.oracle.attention import AttentionObjective
from oracle_repro.methods.oracle.loop import Objective
from oracle_repro.methods.oracle.settings import Settings
from oracle_repro.models.borrow import borrowed
from oracle_repro.models.families import model_for
from oracle_repro.models.inputs import draw_noise, plan_sampling


@contextmanager
def true_objective(
    pipe: Any, prompts: list[str], seed: int, **keywords: Any
) -> Iterator[tuple[Objective, Tensor]]:
    """Eq. 12 as a function of rows, and a Gaussian row for each prompt. `keywords` change the
    sampling, which is otherwise §5.1's."""
    model = model_for(pipe)
    sampling = plan_sampling(model, **keywords)
    shape = model.latent_shape(sampling.height, sampling.width)
    with borrowed(model):
        objective = AttentionObjective(model, prompts, sampling, Settings())
        noise, _ = draw_noise(range(seed, seed + len(prompts)), shape)
        rows = noise.flatten(1).to(model.device, torch.promote_types(model.dtype, noise.dtype))
        yield (lambda z: objective(z.reshape(-1, *shape))), rows
