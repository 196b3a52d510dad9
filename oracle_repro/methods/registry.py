"""The methods, by name."""

from inspect import isabstract
from typing import Any

from oracle_repro.errors import InputError
from oracle_repro.methods.base import Method
from oracle_repro.methods.function import function_method
from oracle_repro.methods.gaussian import Gaussian
from oracle_repro.methods.golden_noise.method import GoldenNoise
from oracle_repro.methods.initno.search import InitNO
from oracle_repro.methods.noise_level_guidance import NoiseLevelGuidance
from oracle_repro.methods.oracle.method import Oracle, SingleStep
from oracle_repro.methods.random_rotation import RandomRotation
from oracle_repro.methods.reno import ReNO
from oracle_repro.methods.search.attention_selection import AttentionSelection
from oracle_repro.methods.search.best_of_n import BestOfN
from oracle_repro.methods.search.cfg_rejection import CfgRejection
from oracle_repro.methods.search.redraw import Redraw
from oracle_repro.methods.search.seed_pruning import SeedPruning
from oracle_repro.methods.search.zero_order import ZeroOrder
from oracle_repro.methods.stable_noise import StableNoise, StableSelection
from oracle_repro.models.families import model_for
from oracle_repro.plugins.blame import blaming
from oracle_repro.plugins.naming import parse_call, resolve

METHODS: dict[str, Any] = {
    "gaussian": Gaussian,
    "oracle": Oracle,
    "oracle-single-step": SingleStep,
    "oracle-uniform": Oracle(weighting="uniform"),
    "oracle-euclidean": Oracle(update="euclidean"),
    "oracle-euclidean-raw": Oracle(update="euclidean-raw"),
    "oracle-conditional": Oracle(cfg_aware=False),
    "oracle-adaptive": Oracle(adaptive=True),
    "oracle-balanced": Oracle(balanced=True),
    "initno": InitNO,
    "stable-noise": StableNoise,
    "stable-noise-selection": StableSelection,
    "reno": ReNO,
    "golden-noise": GoldenNoise,
    "random-rotation": RandomRotation,
    "best-of-n": BestOfN,
    "seed-pruning": SeedPruning,
    "cfg-rejection": CfgRejection,
    "attention-selection": AttentionSelection,
    "noise-level-guidance": NoiseLevelGuidance,
    "zero-order": ZeroOrder,
    "redraw": Redraw,
}


def find_method(name: Any) -> tuple[type[Method], dict[str, Any]]:
    """Its class, and the settings that its name or its instance gives."""
    name, settings = parse_call(name) if isinstance(name, str) else (name, {})
    found = resolve("method", name, METHODS)
    if isinstance(found, Method):
        return type(found), found.given() | settings
    if not callable(found) or (isinstance(found, type) and not issubclass(found, Method)):
        raise InputError(f"{name!r} is neither a Method nor a function of a job.")
    if isabstract(found):
        raise InputError(f"The method {found.__name__} needs a function run(self, job).")
    kind: type[Method] = found if isinstance(found, type) else function_method(found)
    if kind.effort not in (None, *kind.model_fields):
        raise InputError(
            f"The effort of {kind.id} must name one of its settings, not {kind.effort!r}."
        )
    return kind, settings


def load_method(name: Any, pipe: Any = None, /, **settings: Any) -> Method:
    """A method with checked settings. It keeps the networks that it loads, for its next call.

    Args:
        name: Such as "initno", "oracle(eta=0.01)" or "mine.py:antithetic"; or a `Method`, its
            class, or a function.
        pipe: Fills in the defaults that depend on the model, such as a miniature's own scorers.
    """
    kind, own = find_method(name)
    with blaming():
        method = kind(**own | settings)
    return method.on(model_for(pipe).traits) if pipe else method


def id_in_format_1(key: dict[str, Any]) -> tuple[str, bool]:
    """That format has a class's name and a version. Returns the method's id, and whether the
    result may be sound: version 1 lost faint float16 gradients, and misread the released code."""
    names = {"Extended": Oracle} | {k.__name__: k for k in METHODS.values() if isinstance(k, type)}
    kind: Any = names.get(key["method"], Method)
    faults = kind.differentiates and key["dtype"] == "float16"
    faults += key["settings"].get("reading") == "released"
    return getattr(kind, "id", key["method"]), key["version"] > faults
