"""A reproduction of "Oracle Noise" (arXiv 2604.23540) for stock diffusers pipelines."""

import time
from importlib import import_module
from typing import TYPE_CHECKING, Any

from oracle_repro.errors import (
    BlankedError,
    ClusterError,
    DetectorWarning,
    DeviceError,
    FailureWarning,
    FileUnavailableError,
    InputError,
    MissingExtraError,
    ModelUnavailableError,
    NonFiniteGradientError,
    OracleError,
    OutOfMemoryError,
    PluginError,
    PromptWarning,
    UnmovedWarning,
    UnseededWarning,
    UnsupportedPipelineError,
)

if TYPE_CHECKING:
    from oracle_repro.comparison import compare
    from oracle_repro.methods.base import Method
    from oracle_repro.methods.job import Job, Outcome
    from oracle_repro.methods.oracle.attention import Attention
    from oracle_repro.methods.oracle.call import oracle_noise
    from oracle_repro.methods.oracle.method import OracleNoise
    from oracle_repro.methods.oracle.settings import Reading
    from oracle_repro.methods.prepare import prepare_noise
    from oracle_repro.methods.registry import load_method
    from oracle_repro.methods.sphere import spherical_step
    from oracle_repro.metrics.base import Metric, Reward
    from oracle_repro.metrics.registry import load_metric
    from oracle_repro.models.base import Model
    from oracle_repro.models.loading import load_pipeline
    from oracle_repro.models.traits import Traits
    from oracle_repro.output.compared.result import Comparison
    from oracle_repro.prompts.registry import load_prompts

__version__ = "0.1.0"
IMPORTED = time.time()  # a source file that is newer than this may not be the code that runs

__all__ = [
    "Attention",
    "BlankedError",
    "ClusterError",
    "Comparison",
    "DetectorWarning",
    "DeviceError",
    "FailureWarning",
    "FileUnavailableError",
    "InputError",
    "Job",
    "Method",
    "Metric",
    "MissingExtraError",
    "Model",
    "ModelUnavailableError",
    "NonFiniteGradientError",
    "OracleError",
    "OracleNoise",
    "OutOfMemoryError",
    "Outcome",
    "PluginError",
    "PromptWarning",
    "Reading",
    "Reward",
    "Traits",
    "UnmovedWarning",
    "UnseededWarning",
    "UnsupportedPipelineError",
    "compare",
    "load_method",
    "load_metric",
    "load_pipeline",
    "load_prompts",
    "oracle_noise",
    "prepare_noise",
    "spherical_step",
]

# Imported on first use, so that `oracle-repro --help` does not wait for torch.
_LAZY = {
    "Attention": "methods.oracle.attention",
    "Comparison": "output.compared.result",
    "Job": "methods.job",
    "Method": "methods.base",
    "Metric": "metrics.base",
    "Model": "models.base",
    "Outcome": "methods.job",
    "Reward": "metrics.base",
    "Traits": "models.traits",
    "compare": "comparison",
    "spherical_step": "methods.sphere",
    "OracleNoise": "methods.oracle.method",
    "Reading": "methods.oracle.settings",
    "load_method": "methods.registry",
    "prepare_noise": "methods.prepare",
    "load_metric": "metrics.registry",
    "load_pipeline": "models.loading",
    "load_prompts": "prompts.registry",
    "oracle_noise": "methods.oracle.call",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
