"""What one worker has in memory: one model, or else one metric."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch

from oracle_repro.devices import DTYPES, check_room, free_bytes, free_memory, weight_bytes
from oracle_repro.engine.order import Order
from oracle_repro.engine.workshop import Workshop
from oracle_repro.errors import MEMORY_ADVICE, explain_out_of_memory
from oracle_repro.metrics.base import Metric
from oracle_repro.models.files import pick_variant
from oracle_repro.models.loading import load_pipeline
from oracle_repro.precision import WIDER, exactly

T = TypeVar("T")


class Scorer(NamedTuple):
    kind: type[Metric]
    dtype: torch.dtype


class Desk:
    def __init__(self, device: torch.device, fetches: bool = False) -> None:
        """A worker `fetches` its own files. For its own desk, the caller has done that."""
        self.device, self.fetches = device, fetches
        self.key: Any = None
        self.held: Any = None
        self.is_large = False  # a miniature's memory is not worth a search for garbage

    def clear(self) -> None:
        was_large, self.key, self.held, self.is_large = self.is_large, None, None, False
        if was_large:
            free_memory()

    def do(self, errand: Callable[..., T], *arguments: Any) -> T:
        """`errand(self, *arguments)`. Every call of a run's networks comes through here."""
        with explain_out_of_memory("running a network", MEMORY_ADVICE), exactly(self.device):
            return errand(self, *arguments)

    def holding(self, key: Any, make: Callable[[], T], is_large: bool) -> T:
        if key != self.key:
            self.clear()
            self.key, self.held = key, make()
        self.is_large |= is_large
        held: T = self.held
        return held

    def shop(self, order: Order) -> Workshop:
        key = order.model, order.setup.dtype, order.wider, order.offload
        load = partial(
            load_pipeline,
            order.listing,
            device=self.device,
            dtype=order.setup.dtype,
            offload=order.offload,
        )
        if order.wider and key != self.key:
            needed = 2 * weight_bytes(
                *self.shop(replace(order, wider=False)).pipe.components.values()
            )
            load = partial(self.load_wider, order, needed)
        return self.holding(key, partial(Workshop, load), order.may_be_large)

    def load_wider(self, order: Order, needed: int) -> Any:
        """The same files in the next wider precision, in which the weights take `needed` bytes."""
        check_room(
            torch.device("cpu"), needed
        )  # they pass through it, and too much would be a kill
        dtype = DTYPES[order.setup.dtype]
        return load_pipeline(
            order.listing,
            device=self.device,
            dtype=WIDER[dtype],
            variant=pick_variant(order.listing, dtype),
            offload=order.offload
            or 1.3 * needed > free_bytes(self.device),  # activations need room
        )

    def metric(self, scorer: Scorer) -> Metric:
        kind, dtype = scorer
        return self.holding(scorer, partial(kind, self.device, dtype), kind.may_be_large())
