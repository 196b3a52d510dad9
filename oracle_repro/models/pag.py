"""Perturbed-attention guidance: a further branch, whose self-attention is switched off."""

from collections.abc import Iterator
from contextlib import contextmanager

from oracle_repro.models.base import Model
from oracle_repro.models.keywords import Sampling


def pag_scale(model: Model, sampling: Sampling, timestep: float = 1000) -> float:
    """0 for a pipeline without it."""
    if not getattr(model.pipe, "pag_applied_layers", None):
        return 0
    scale, fall = (model.keyword(sampling, x) for x in ("pag_scale", "pag_adaptive_scale"))
    return float(max(0, scale - max(0, fall) * (1000 - timestep)))


@contextmanager
def keeping_processors(model: Model) -> Iterator[None]:
    """A PAG pipeline swaps its denoiser's, and puts them back only if its call succeeds."""
    before = hasattr(model.pipe, "pag_applied_layers") and model.denoiser.attn_processors
    try:
        yield
    finally:
        if before:
            model.denoiser.set_attn_processor(before)


@contextmanager
def perturbing(model: Model, guided: bool) -> Iterator[None]:
    """Inside, the last of the denoiser's branches is the perturbed one."""
    with keeping_processors(model):
        model.view._set_pag_attn_processor(model.pipe.pag_applied_layers, guided)
        yield
