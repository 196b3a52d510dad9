"""Tells when a network's pass must repeat an earlier one's work, and keeps what that cost.

To count a pass call by call takes the host over half as long again as the pass itself. But a
library's network does the same products whenever its inputs have the same shapes. So each kind of
pass is counted once. A network that other code has changed may do anything, and is always counted.
"""

import heapq
import inspect
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional

LIBRARIES = {"torch", "diffusers", "transformers", "peft", "open_clip", "timm", "torchvision"}


@dataclass(frozen=True)
class Pass:
    """The operations of one kind of pass."""

    forward: int
    # By the outputs that they feed, as a mask of bits: a gradient may come to only some of those.
    backward: Mapping[int, int]


PASSES: WeakKeyDictionary[nn.Module, dict[Hashable, Pass]] = WeakKeyDictionary()


class UnknownInput(Exception):
    """A network got an object whose bearing on its work we cannot tell."""


def signature(x: Any) -> Hashable:
    """All of a pass's inputs that its work can depend on."""
    if isinstance(x, Tensor):
        return x.shape, x.requires_grad
    if isinstance(x, list | tuple):
        return tuple(map(signature, x))
    if isinstance(x, dict):
        return tuple((name, signature(value)) for name, value in x.items())
    if x is None or isinstance(x, int | str | float):
        return float if isinstance(x, float) else x  # a float is a scale or a timestep
    raise UnknownInput


def tensors_in(x: Any) -> Iterator[Tensor]:
    if isinstance(x, Tensor):
        yield x
    elif isinstance(x, list | tuple | dict):
        for each in x.values() if isinstance(x, dict) else x:
            yield from tensors_in(each)


def next_node() -> int:
    """The number that autograd will give to the next node of its graph."""
    return int(torch._C._autograd._get_sequence_nr())


def nodes_of(result: Any) -> list[Any]:
    """Where a gradient can enter the pass that gave this result."""
    return [y.grad_fn for y in tensors_in(result) if y.grad_fn]


def package_of(function: Any) -> str:
    """By its globals, since a wrapper takes on the name of what it wraps."""
    names = getattr(getattr(function, "func", function), "__globals__", {})
    return str(names.get("__name__")).partition(".")[0]


def is_stock(module: nn.Module, is_root: bool) -> bool:
    """Whether only a library's code runs when it is called."""
    own, processor = vars(module), getattr(module, "processor", None)
    functions = [type(module).forward, *([type(processor).__call__] if processor else [])]
    hooks = map(package_of, (*module._forward_hooks.values(), *module._forward_pre_hooks.values()))
    return (
        not isinstance(module, torch.jit.ScriptModule)
        and all(package_of(function) in LIBRARIES for function in functions)
        # transformers collects hidden states with hooks. Ours on a whole network only watch it.
        and all(name == "transformers" or (is_root and name == "oracle_repro") for name in hooks)
        # Offloading replaces `forward` too, but only moves the weights. A cache skips layers.
        and ("forward" not in own or "_hf_hook" in own)
        and not ("_diffusers_hook" in own or "_call_impl" in own)
    )


def is_torch_stock() -> bool:
    """Whether no hook watches every module, and nobody has replaced the functions that count."""
    kernels = functional.linear, functional.conv2d, functional.scaled_dot_product_attention
    return all(map(inspect.isbuiltin, kernels)) and not nn.modules.module._has_any_global_hook()  # type: ignore[no-untyped-call]


class Layout:
    """What a network is made of. It is asked at every pass, so it first takes a quick glance."""

    def __init__(self, network: nn.Module, is_wary: bool) -> None:
        """Unless `is_wary`, a glance takes in only the switches, which our own code may turn."""
        self.network, self.is_wary = network, is_wary
        self.look()

    def look(self) -> None:
        modules = list(self.network.modules())
        owned = list(map(vars, modules))
        hooks = (x[name] for x in owned for name in ("_forward_hooks", "_forward_pre_hooks"))
        self.sized = [*owned, *hooks]
        self.parents = [vars(x) for x in modules if x._modules or isinstance(x, Sized)]
        # An attention layer's processor and an adapter's switches choose what it computes.
        names = ("processor", "_disable_adapters", "_active_adapter", "merged_adapters")
        self.switches = [(x, name) for x in owned for name in names if name in x]
        self.weights = [w for x in owned for w in x["_parameters"].values() if w is not None]
        self.kinds: list[Any] = list(dict.fromkeys(map(type, modules)))
        self.processors = list(
            dict.fromkeys(type(x["processor"]) for x in owned if "processor" in x)
        )
        self.is_trained = any(weight.requires_grad for weight in self.weights)
        self.seen = self.glance()
        parts = tuple(map(type, modules)), tuple(w.shape for w in self.weights), self.seen[-1]
        is_plain = all(is_stock(module, module is self.network) for module in modules)
        # A user's code may patch what no glance takes in, so its passes serve no other method.
        self.key = hash((parts, self.is_wary)) if is_plain and is_torch_stock() else None

    def glance(self) -> tuple[Any, ...]:
        values = (owner[name] for owner, name in self.switches)
        switches = tuple(type(x) if callable(x) else str(x) for x in values)
        if not self.is_wary:
            return (switches,)
        children = list(chain.from_iterable(x["_modules"].values() for x in self.parents))
        code = [x.forward for x in self.kinds], [x.__call__ for x in self.processors]
        return sum(map(len, self.sized)), children, code, is_torch_stock(), switches

    def now(self) -> int | None:
        """A number that changes with the layout, or None if its passes must be counted singly."""
        if self.glance() != self.seen:
            self.look()
        if not torch.is_grad_enabled():
            return self.key
        if self.is_wary:
            self.is_trained = any(map(attrgetter("requires_grad"), self.weights))
        return None if self.is_trained else self.key


def by_outputs(outputs: Sequence[Any], costs: Mapping[int, int], made: range) -> Counter[int]:
    """Sorts a backward pass's operations by the outputs that they feed. `costs` are by the numbers
    of autograd's nodes, which it gives out in order, and `made` has those of this pass."""
    feeds: dict[int, int] = defaultdict(int)
    latest: list[tuple[int, Any]] = []

    def reach(node: Any, mask: int) -> None:
        if node is not None and (number := node._sequence_nr()) in made:
            if number not in feeds:
                heapq.heappush(latest, (-number, node))
            feeds[number] |= mask

    for bit, output in enumerate(outputs):
        reach(output, 1 << bit)
    found: Counter[int] = Counter()
    while latest:  # every node that uses this one's result is later, and so is done
        number, node = heapq.heappop(latest)
        found[feeds[-number]] += costs.get(-number, 0)
        for earlier, _ in node.next_functions:
            reach(earlier, feeds[-number])
    return +found
