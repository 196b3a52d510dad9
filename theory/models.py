"""A pipeline's true objective, in the form that the other modules take."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from oracle_repro.methods.calls import make_job
from oracle_repro.methods.oracle.attention import AttentionObjective
from oracle_repro.methods.oracle.loop import Objective
from oracle_repro.methods.oracle.settings import Settings
from oracle_repro.models.borrow import borrowed


@contextmanager
def true_objective(
    pipe: Any, prompts: list[str], seed: int, **keywords: Any
) -> Iterator[tuple[Objective, Tensor]]:
    """Eq. 12 as a function of rows, and a Gaussian row for each prompt. `keywords` change the
    sampling, which is otherwise §5.1's."""
    job = make_job(pipe, prompts, seed, **keywords)
    with borrowed(job.model):
        objective, shape = AttentionObjective(job, Settings()), job.initial.shape[1:]
        yield (lambda z: objective(z.reshape(-1, *shape))), job.initial.flatten(1)
