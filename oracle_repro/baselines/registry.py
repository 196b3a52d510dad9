"""The methods, by name."""

from dataclasses import fields
from typing import Any

from oracle_repro.backbones.models import stand_ins
from oracle_repro.baselines.base import Method
from oracle_repro.baselines.controls import BestOfN, RandomRotation
from oracle_repro.baselines.golden_noise.method import GoldenNoise
from oracle_repro.baselines.initno.search import InitNO
from oracle_repro.baselines.oracle import Extended, Gaussian, Oracle, SingleStep
from oracle_repro.baselines.reno import ReNO
from oracle_repro.baselines.stable_noise import StableNoise, StableSelection
from oracle_repro.errors import InputError, choose

# Each name's class, and the settings in which it differs from that class's defaults.
METHODS: dict[str, tuple[type[Method], dict[str, Any]]] = {
    "gaussian": (Gaussian, {}),
    "oracle": (Oracle, {}),
    "oracle-single-step": (SingleStep, {}),
    "oracle-uniform": (Oracle, {"weighting": "uniform"}),
    "oracle-euclidean": (Oracle, {"update": "euclidean"}),
    "oracle-euclidean-raw": (Oracle, {"update": "euclidean-raw"}),
    "oracle-conditional": (Oracle, {"cfg_aware": False}),
    "oracle-adaptive": (Extended, {"adaptive": True}),
    "oracle-balanced": (Extended, {"balanced": True}),
    "initno": (InitNO, {}),
    "stable-noise": (StableNoise, {}),
    "stable-noise-selection": (StableSelection, {}),
    "reno": (ReNO, {}),
    "golden-noise": (GoldenNoise, {}),
    "random-rotation": (RandomRotation, {}),
    "best-of-n": (BestOfN, {}),
}


def load_method(name: str, pipe: Any = None, /, **settings: Any) -> Method:
    """A method with checked settings. It keeps the networks that it loads, for its next call.

    Given a miniature `pipe`, the scorers and checkpoints default to the miniature's own.
    """
    kind, preset = choose("method", name, METHODS)
    known = [setting.name for setting in fields(kind)]
    if unknown := [key for key in settings if key not in known]:
        raise InputError(
            f"{name} has no setting {unknown[0]}; it has {', '.join(known) or 'none'}."
        )
    return kind(**preset | (stand_ins(pipe).get(name, {}) if pipe else {}) | settings)
