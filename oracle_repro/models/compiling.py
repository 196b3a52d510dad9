"""`compile=True`: a pass as one graph, which on CUDA is also replayed as a CUDA graph."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import torch

from oracle_repro.errors import UnsupportedPipelineError

T = TypeVar("T")


@cache
def compiled(function: Callable[..., T]) -> Callable[..., T]:
    # One whole graph: after a break, parts of the network would be compiled with our hooks in them.
    return torch.compile(function, fullgraph=True, dynamic=False, mode="reduce-overhead")


def refuse_uncompilable(denoiser: Any) -> None:
    if any(hasattr(module, "_hf_hook") for module in denoiser.modules()):
        raise UnsupportedPipelineError("compile=True cannot be combined with offloading.")
    if denoiser.is_gradient_checkpointing:  # a checkpointed block cannot hand its taps out
        raise UnsupportedPipelineError("compile=True cannot be combined with checkpointing.")


def call_compiled(function: Callable[..., T], *arguments: Any) -> T:
    """The next call overwrites the tensors that this one returns."""
    from torch._dynamo.exc import FailOnRecompileLimitHit, TorchDynamoException

    torch.compiler.cudagraph_mark_step_begin()  # type: ignore[no-untyped-call]
    try:
        with torch.compiler.set_stance("default"):  # `borrowed` has turned compilation off
            return cast(T, compiled(function)(*arguments))
    except FailOnRecompileLimitHit as error:
        raise UnsupportedPipelineError(
            "Too many models, sizes or settings have been compiled; call torch.compiler.reset(), "
            "or leave out compile=True."
        ) from error
    except TorchDynamoException as error:
        reason = str(error).strip().partition("\n")[0]
        raise UnsupportedPipelineError(
            f"This pipeline cannot be compiled ({reason}); leave out compile=True."
        ) from error
