"""Reads attention logits with forward hooks, which leave the fused attention call alone."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from oracle_repro.errors import UnsupportedPipelineError
from oracle_repro.models.threads import is_thread

ALL = slice(None)


MASKED = -10_000.0  # what diffusers adds to the logit of a key that is masked


@dataclass(frozen=True)
class Derived:
    """Queries or keys that no one module gives, as a function of several modules' outputs."""

    read: Callable[..., Tensor]
    modules: tuple[nn.Module, ...]


Source = nn.Module | Derived  # of (batch, positions, width), or (batch, heads, positions, size)


@dataclass(frozen=True)
class Tap:
    """One attention layer, as the sources of its queries and its keys."""

    query: Source
    keys: tuple[Source, ...]
    heads: int
    scale: float
    zero_text_gives_zero: bool = False  # the keys are a linear map of the text, without bias

    @property
    def modules(self) -> list[nn.Module]:
        sources = self.query, *self.keys
        return [m for x in sources for m in (x.modules if isinstance(x, Derived) else [x])]

    def factors(
        self,
        outputs: dict[nn.Module, Tensor],
        samples: slice = ALL,
        queries: slice | list[int] = ALL,
        keys: slice = ALL,
    ) -> tuple[Tensor, Tensor]:
        """Queries and scaled keys by head, or a part of them, in float32 at least."""

        def by_head(source: Source, positions: slice | list[int]) -> Tensor:
            if isinstance(source, Derived):
                x = source.read(*(outputs[module] for module in source.modules))
            else:
                x = outputs[source]
            x = x[samples][..., positions, :]
            x = x.to(torch.promote_types(x.dtype, torch.float32))
            return x if x.ndim == 4 else x.reshape(*x.shape[:2], self.heads, -1).transpose(1, 2)

        joined = torch.cat([by_head(source, keys) for source in self.keys], dim=2)
        return by_head(self.query, queries), self.scale * joined

    def logits(
        self,
        outputs: dict[nn.Module, Tensor],
        samples: slice = ALL,
        queries: slice | list[int] = ALL,
        keys: slice = ALL,
    ) -> Tensor:
        """(batch, heads, image positions, keys), or a part of that."""
        q, k = self.factors(outputs, samples, queries, keys)
        return q @ k.mT


def tap_of(attn: Any) -> Tap:
    """Of diffusers' usual attention layer."""
    linear = not any("bias" in name for name, _ in attn.to_k.named_parameters())
    return Tap(attn.to_q, (attn.to_k,), attn.heads, attn.scale, zero_text_gives_zero=linear)


def mask_bias(mask: Tensor) -> Tensor:
    """(batch, keys) as what is added to the logits, (batch, 1, 1, keys)."""
    return MASKED * (1 - mask.float())[:, None, None]


@dataclass(frozen=True)
class Layer:
    """A place where the image attends to the text. Its taps give the network's own logits."""

    to_text: Tap
    to_image: Tap
    stride: int  # the pixels along one image position
    block: str = ""  # of a UNet: "down 1", "mid" or "up 0". A transformer has none.
    is_joint: bool = False  # the network takes one softmax over the keys of both taps
    unnormalised: "Layer | None" = None  # the same before QK normalisation, where there is one


def refuse_fused(denoiser: Any) -> None:
    # `fused_projections` stays true after unfusing, so it is the processors that tell.
    if any(type(p).__name__.startswith("Fused") for p in denoiser.attn_processors.values()):
        raise UnsupportedPipelineError(
            "Fused projections hide the attention's keys; call unfuse_qkv_projections() first."
        )


class _AllTapsRead(Exception):
    """Ends the forward pass: nothing after the last tap is needed."""


class TapReader:
    """The hook of every tapped module. `read` can be compiled; placing the hooks cannot."""

    def __init__(self, taps: Sequence[Tap]) -> None:
        self.modules = list(dict.fromkeys(m for tap in taps for m in tap.modules))
        self.outputs: dict[nn.Module, Tensor] = {}
        self.thread = threading.get_ident()

    def __call__(self, module: nn.Module, inputs: Any, output: Tensor) -> None:
        if not is_thread(self.thread):
            return
        self.outputs[module] = output
        if len(self.outputs) == len(self.modules):
            raise _AllTapsRead

    @contextmanager
    def hooked(self) -> Iterator[Self]:
        # The hooks are gone before the backward pass, where checkpointing would fire them again.
        with ExitStack() as hooks:
            for module in self.modules:
                hooks.enter_context(module.register_forward_hook(self))
            yield self

    def read(self, forward: Callable[[], object]) -> dict[nn.Module, Tensor]:
        try:
            forward()
        except _AllTapsRead:
            outputs = dict(self.outputs)
            self.outputs.clear()  # or a compiled pass would have to return them all
            return outputs
        raise UnsupportedPipelineError(
            "The attention processor bypasses the query and key layers; use diffusers' default one."
        )


def read_taps(forward: Callable[[], object], taps: Sequence[Tap]) -> dict[nn.Module, Tensor]:
    """Run `forward` as far as the last tap, and return the output of each tapped module."""
    with TapReader(taps).hooked() as reader:
        return reader.read(forward)
