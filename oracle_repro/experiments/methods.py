"""The ways to prepare noise, by name. Each takes the arguments of `oracle_noise`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from oracle_repro.backbones import backbone_for
from oracle_repro.oracle import OracleNoise, oracle_noise


def single_step(pipe: Any, prompt: str | list[str], **keywords: Any) -> OracleNoise:
    """§5.1's single step, whose angle depends on the model."""
    keywords = {"steps": 1, "eta": backbone_for(pipe).defaults().single_step_eta} | keywords
    return oracle_noise(pipe, prompt, **keywords)


METHODS: dict[str, Callable[..., OracleNoise]] = {
    "oracle": oracle_noise,
    "oracle-single-step": single_step,
    "oracle-uniform": partial(oracle_noise, weighting="uniform"),
    "oracle-euclidean": partial(oracle_noise, update="euclidean"),
    "oracle-euclidean-raw": partial(oracle_noise, update="euclidean-raw"),
    "oracle-conditional": partial(oracle_noise, cfg_aware=False),
}
