"""Passes gradients through a float16 network without losing them to its narrow range.

Where one token takes nearly all the attention, the gradient that reaches the network can be 10⁻²⁰,
and float16 holds nothing under 6·10⁻⁸. No fixed factor suits every prompt. But a backward pass is
linear, so each sample's gradient is brought to a good size on its way in, and back on its way out.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils._pytree import tree_flatten, tree_unflatten

T = TypeVar("T")

# The size of a sample's largest entry on its way in. Float16 ends at 2¹⁶, so the first leaves a
# network room to enlarge it 4,096 times. The others are for a sample that overflows even so.
PEAKS = (2.0**4, 2.0**-2, 2.0**-8)

WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.float32: torch.float64}


def by_sample(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.ndim - 1))


def largest_entries(gradients: Sequence[Tensor]) -> Tensor:
    """One for each sample; 1 where its gradient is zero."""
    largest = torch.stack([g.reshape(len(g), -1).abs().amax(dim=1) for g in gradients]).amax(dim=0)
    return largest.where(largest > 0, 1)


class Rescaled(torch.autograd.Function):
    """The network keeps a graph of its own, so that its backward pass can be scaled as a whole."""

    overflows = 0  # in this process. Each repeats a pass, which whoever times a call must know.

    @staticmethod
    def forward(ctx: Any, network: Callable[[Tensor], list[Tensor]], x: Tensor) -> Any:
        @torch.enable_grad()
        def trace() -> tuple[Tensor, list[Tensor]]:
            narrow = x.detach().half().requires_grad_()
            return narrow, network(narrow)

        ctx.trace, ctx.graph = trace, trace()
        ctx.set_materialize_grads(False)
        outputs = ctx.graph[1]
        widened = tuple(y.detach().float() for y in outputs)
        constant = (w for w, y in zip(widened, outputs, strict=True) if not y.requires_grad)
        ctx.mark_non_differentiable(*constant)
        return widened

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[None, Tensor | None]:
        used = {i: g for i, g in enumerate(incoming) if g is not None}
        largest, result = largest_entries(list(used.values())), None
        for peak in PEAKS:
            (narrow, outputs), ctx.graph = ctx.graph or ctx.trace(), None
            scaled = [(g / by_sample(largest, g) * peak).to(outputs[i]) for i, g in used.items()]
            (gradient,) = torch.autograd.grad([outputs[i] for i in used], narrow, scaled)
            del outputs, scaled
            gradient = gradient.float() / peak * by_sample(largest, gradient).to(gradient.device)
            if result is not None:  # the samples that did not overflow keep their finer result
                gradient = result.where(
                    by_sample(result.isfinite().flatten(1).all(1), result), gradient
                )
            if (result := gradient).isfinite().all():
                break
            Rescaled.overflows += 1
        return None, result


def through(network: Callable[[Tensor], T], x: Tensor, dtype: torch.dtype) -> T:
    """`network(x.to(dtype))`, with a gradient for `x` that follows float32's however small it is.

    The network may return a tensor, or a list or dictionary of them. Each has the batch first, and
    its samples must not interact. After an overflow, the backward pass calls the network again.
    """
    if dtype != torch.float16 or not (x.requires_grad and torch.is_grad_enabled()):
        return network(x.to(dtype))  # bfloat16 has float32's range
    layouts = []

    def flat(narrow: Tensor) -> list[Tensor]:
        outputs, layout = tree_flatten(network(narrow))
        layouts.append(layout)
        return outputs

    outputs = Rescaled.apply(flat, x.float())
    result: T = tree_unflatten(outputs, layouts[0])
    return result


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    is_known = torch.amp.is_autocast_available(device.type)
    return torch.autocast(device.type, enabled=False) if is_known else nullcontext()


def uses_tf32() -> bool:
    """Whether CUDA may round the inputs of a float32 product or convolution to ten bits."""
    backends: Any = torch.backends
    return "tf32" in (backends.cudnn.conv.fp32_precision, backends.cuda.matmul.fp32_precision)


@contextmanager
def without_tf32(device: torch.device) -> Iterator[None]:
    """cuDNN uses TF32 by default on some cards, so a float32 result would depend on the card."""
    backends: Any = torch.backends
    cudnn, matmul = backends.cudnn, backends.cuda.matmul
    with ExitStack() as undo:
        if device.type == "cuda" and uses_tf32():
            # PyTorch has old switches and new ones. The old cannot be read once a new one is used
            # alone, so they are turned too, unless the caller has already left them behind.
            new = cudnn.conv, cudnn.rnn, matmul, backends.mkldnn.matmul
            for each in new:
                undo.callback(setattr, each, "fp32_precision", each.fp32_precision)
            with suppress(RuntimeError):
                undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
                cudnn.allow_tf32 = False
            with suppress(RuntimeError):
                products = torch.get_float32_matmul_precision()
                undo.callback(torch.set_float32_matmul_precision, products)
                torch.set_float32_matmul_precision("highest")
            for each in new:
                each.fp32_precision = "ieee"
        yield


@contextmanager
def exactly(device: torch.device) -> Iterator[None]:
    """For work that is stored, which must have the precision that its record names."""
    with without_autocast(device), without_tf32(device):
        yield
