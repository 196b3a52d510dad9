"""Counts the floating-point operations of matrix products, convolutions and attention.

PyTorch's own counter stops at every kernel, which would slow the very work that is being timed.
This one sees only the calls that Python makes, and gives the same counts for our networks. It also
steps aside for a pass whose cost it knows; `passes` says when that is.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd import Variable
from torch.nn import functional
from torch.overrides import TorchFunctionMode, _get_current_function_mode, _pop_mode_temporarily
from torch.utils._pytree import tree_leaves

from oracle_repro.models.passes import (
    PASSES,
    Layout,
    Pass,
    UnknownInput,
    by_outputs,
    next_node,
    nodes_of,
    signature,
    tensors_in,
)
from oracle_repro.models.savings import replaced

T = TypeVar("T")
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
        self.layouts: dict[nn.Module, Layout] = {}  # of the networks that it watches
        self.is_wary = True
        self.undo: ExitStack | None = None  # while it watches
        self.by_node: Counter[int] | None = None  # backward costs, of the pass that it is learning

    @contextmanager
    def watching(self, networks: Iterable[nn.Module], is_wary: bool) -> Iterator[None]:
        """Inside, it remembers these networks' passes. Enter this before any clock starts, and be
        wary where a user's code runs, which may change a network between two passes."""
        self.is_wary = is_wary
        try:
            with ExitStack() as self.undo:
                self.watch(networks)
                yield
        finally:
            self.undo, self.layouts = None, {}

    def watch(self, networks: Iterable[nn.Module]) -> None:
        for network in (x for x in networks if x not in self.layouts):
            if self.undo:
                # A module calls this in place of its hooks and `forward`, which stay as they are.
                call = partial(
                    self.call, network, network._compiled_call_impl or network._call_impl
                )
                self.undo.enter_context(replaced(network, "_compiled_call_impl", call))
                self.layouts[network] = Layout(network, self.is_wary)

    @staticmethod
    def call(network: nn.Module, call: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        return counted_once(network, (args, kwargs), partial(call, *args, **kwargs))

    def layout_of(self, network: Any, inputs: Any) -> int | None:
        """None if this pass may differ from an earlier one with such inputs."""
        if not isinstance(network, nn.Module):
            return 0
        # With two such inputs, the backward pass's work would depend on which are asked for.
        is_plain = network in self.layouts and sum(x.requires_grad for x in tensors_in(inputs)) < 2
        return self.layouts[network].now() if is_plain else None

    def learn(self, work: Callable[[], T]) -> tuple[T, Pass | None]:
        before, first, self.by_node = self.count, next_node(), Counter()
        try:
            result, costs = work(), self.by_node
        finally:
            self.by_node = None
        with _pop_mode_temporarily():
            outputs = nodes_of(result)
            backward = by_outputs(outputs, costs, range(first, next_node()))
        return result, Pass(self.count - before, backward) if outputs or not costs else None

    def charge(self, known: Pass, result: Any) -> None:
        """As if the pass that gave this result had been counted."""
        self.count += known.forward
        arrived: dict[int, int] = {}  # by backward pass, since a graph may be gone through again

        def settle(task: int) -> None:
            reached = arrived.pop(task)
            self.count += sum(cost for mask, cost in known.backward.items() if mask & reached)

        def arrive(bit: int, gradients: Any) -> None:
            if (task := torch._C._current_graph_task_id()) not in arrived:
                Variable._execution_engine.queue_callback(partial(settle, task))
            arrived[task] = arrived.get(task, 0) | 1 << bit

        for bit, node in enumerate(nodes_of(result) if known.backward else ()):
            node.register_prehook(partial(arrive, bit))

    def add(self, output: Any, forward: int, backward: int = 0) -> None:
        self.count += forward
        if backward and output.grad_fn:
            output.grad_fn.register_prehook(lambda gradients: self.add(None, backward))
            if self.by_node is not None:
                self.by_node[output.grad_fn._sequence_nr()] += backward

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


def unwatched() -> AbstractContextManager[Any]:
    """For many small calls that hold no product, each of which the counter would only slow."""
    is_counting = isinstance(_get_current_function_mode(), Operations)  # type: ignore[no-untyped-call]
    return _pop_mode_temporarily() if is_counting else nullcontext()


def counted_once(network: Any, inputs: Any, work: Callable[[], T]) -> T:
    """`work()`, which is one pass of a network or of a function of ours. Its operations must depend
    only on that and on the `signature` of `inputs`, and it must return all that a gradient can come
    to. Without a `network`, it is counted call by call, as are the passes within it."""
    counter = _get_current_function_mode()  # type: ignore[no-untyped-call]
    if not isinstance(counter, Operations) or counter.by_node is not None:
        return work()
    if network is None:
        return counter.learn(work)[0]
    key, passes = None, PASSES.setdefault(network, {})
    with _pop_mode_temporarily(), suppress(UnknownInput):
        if (layout := counter.layout_of(network, inputs)) is not None:
            key = layout, torch.is_grad_enabled(), signature(inputs)
        if known := passes.get(key):
            counter.charge(known, result := work())
            return result
    if key is None:
        return work()
    result, learnt = counter.learn(work)
    if learnt:
        passes[key] = learnt
    return result
