"""Operations and memory of one iteration, counted on tensors that have shapes but no values."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

aten = torch.ops.aten
# PyTorch has formulas for the GPU's fused attention, but not for the CPU's, which does the same.
FORMULAS = flop_registry | {
    aten._scaled_dot_product_flash_attention_for_cpu: flop_registry[
        aten._scaled_dot_product_flash_attention
    ],
    aten._scaled_dot_product_flash_attention_for_cpu_backward: flop_registry[
        aten._scaled_dot_product_flash_attention_backward
    ],
}


@dataclass(frozen=True)
class Count:
    flop: int  # of matrix products, convolutions and attention
    activation_bytes: int  # the most that tensors other than weights hold at one time


class Tally(TorchDispatchMode):
    """The operations done inside it, and the bytes of the tensors made there that are alive.

    `FlopCounterMode` would not do beside it: its hooks keep recomputed activations alive.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.flop = self.bytes = self.peak = 0

    def add(self, size: int) -> None:
        self.bytes += size
        self.peak = max(self.peak, self.bytes)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is aten._local_scalar_dense.default and isinstance(args[0], FakeTensor):
            return True  # the one question that a pass asks is whether its gradient is finite
        result = func(*args, **kwargs or {})
        if formula := FORMULAS.get(func.overloadpacket):
            self.flop += formula(*args, **kwargs or {}, out_val=result)
        new, given = (
            {x.untyped_storage() for x in tree_leaves(tree) if isinstance(x, Tensor)}
            for tree in (result, (args, kwargs))
        )
        for storage in new - given:  # a view takes no memory
            self.add(storage.nbytes())
            weakref.finalize(storage, self.add, -storage.nbytes())
        return result

    def count(self, work: Callable[[], object]) -> Count:
        with self:
            work()
        return Count(self.flop, self.peak)
