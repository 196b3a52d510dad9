"""Counts the floating-point operations of matrix products, convolutions and attention.

PyTorch's own counter stops at every kernel, which would slow the very work that is being timed.
This one sees only the calls that Python makes, and gives the same counts for our networks.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

Count = tuple[int, int]  # forward, and backward if a gradient arrives


def product(result: Tensor, a: Tensor, b: Tensor, *_: Any) -> Count:
    count = 2 * result.numel() * a.shape[-1]
    return count, count * (a.requires_grad + b.requires_grad)


def convolution(result: Tensor, x: Tensor, weight: Tensor, *_: Any) -> Count:
    count = 2 * result.numel() * weight.shape[1:].numel()
    return count, count * (x.requires_grad + weight.requires_grad)


def attention(result: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any) -> Count:
    """The backward pass forms the logits again, and then four more products."""
    logits, values = (2 * x.numel() * key.shape[-2] for x in (query, result))
    return logits + values, 3 * logits + 2 * values


def whole_attention(result: Tensor, query: Tensor, key: Tensor, *_: Any) -> Count:
    """`nn.MultiheadAttention` with its four projections. Positions come first here."""
    projections = 4 * (query.numel() + key.numel()) * query.shape[-1]
    logits = 2 * query.numel() * len(key)
    return projections + 2 * logits, projections + 5 * logits


def added_product(result: Tensor, bias: Tensor, *operands: Tensor) -> Count:
    return product(result, *operands)


FORMULAS: dict[Any, Callable[..., Count]] = {
    **dict.fromkeys([functional.linear, torch.matmul, torch.mm, torch.bmm], product),
    **dict.fromkeys([Tensor.matmul, Tensor.__matmul__, Tensor.mm, Tensor.bmm], product),
    **dict.fromkeys([torch.addmm, torch.baddbmm], added_product),
    **dict.fromkeys([torch.conv1d, torch.conv2d, torch.conv3d], convolution),
    functional.scaled_dot_product_attention: attention,
    functional.multi_head_attention_forward: whole_attention,
}
# PyTorch's counter has these, since few networks call them often.
RARE = {torch.einsum, torch.tensordot, torch.conv_transpose2d, torch.conv_transpose3d}
# Operands may come by keyword. These are their names in all of FORMULAS, in the order of position.
OPERANDS = ("input", "mat1", "batch1", "mat2", "batch2", "other", "weight", "query", "key", "value")


def kernel_counter() -> Any:
    from torch.utils.flop_counter import FlopCounterMode  # which imports Triton, and takes long

    return FlopCounterMode(display=False)


class Operations(TorchFunctionMode):
    """Those of this thread, in any network. Activations that are recomputed for lack of memory
    are not counted again, so that a count does not depend on the machine."""

    def __init__(self) -> None:
        self.count = 0

    def add(self, output: Any, forward: int, backward: int = 0) -> None:
        self.count += forward
        if backward and output.requires_grad:
            output.register_hook(lambda gradient: self.add(gradient, backward))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in RARE:
            with kernel_counter() as counter:
                result = func(*args, **kwargs)
            wanted = sum(getattr(x, "requires_grad", False) for x in tree_leaves(args))
            self.add(result, forward := counter.get_total_flops(), wanted * forward)
            return result
        result = func(*args, **kwargs)
        if formula := FORMULAS.get(func):
            output = result[0] if isinstance(result, tuple) else result
            named = (kwargs[name] for name in OPERANDS if name in kwargs)
            self.add(output, *formula(output, *args, *named))
        return result
