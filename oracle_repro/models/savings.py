"""Work and memory that a pass can spare without changing its result."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from oracle_repro.models.threads import in_this_thread

# In units of a block's inputs. On SD3.5-M, one more kept block and all that follows it are counted
# at about 70; the rest is for the gaps that an allocator leaves.
HEADROOM = 128


@contextmanager
def replaced(module: Any, name: str, value: Any) -> Iterator[None]:
    """An attribute of one object, which may hide that of its class."""
    own = vars(module)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update(before)


def wrapped(
    module: nn.Module, wrapper: Callable[..., Tensor], method: str = "forward"
) -> AbstractContextManager[None]:
    """In this thread, `module(x)` becomes `wrapper(forward, x)`."""
    theirs = getattr(module, method)
    return replaced(module, method, in_this_thread(partial(wrapper, theirs), theirs))


@contextmanager
def remembering(modules: Iterable[nn.Module], known: dict[nn.Module, Tensor]) -> Iterator[None]:
    """For layers that see only the text: each runs once, and after that gives what is `known`."""

    def recall(module: nn.Module, forward: Callable[..., Tensor], *inputs: Any) -> Tensor:
        if module not in known:
            known[module] = forward(*inputs)
        return known[module]

    with ExitStack() as stack:
        for module in modules:
            stack.enter_context(wrapped(module, partial(recall, module)))
        yield


@contextmanager
def sharing_prefixes(encoder: nn.Module, ids: Tensor) -> Iterator[None]:
    """A causal encoder's states equal those of the first row until the ids differ from it, so
    its linear layers skip them there. For rows that each change one token, that is half."""
    needed = (ids != ids[:1]).cumsum(dim=1) > 0
    needed[0] = True
    places = needed.flatten().nonzero()[:, 0]
    packed = needed.flatten().cumsum(dim=0).view_as(ids) - 1
    source = packed.where(needed, packed[:1])

    def skip(forward: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
        return forward(states.flatten(0, 1)[places])[source]

    with ExitStack() as stack:
        for name, module in encoder.named_modules():
            if name.rpartition(".")[2] in ("q_proj", "k_proj", "v_proj", "out_proj", "mlp"):
                stack.enter_context(wrapped(module, skip))
        yield


@contextmanager
def within_memory(
    transformer: Any, has_room: Callable[[torch.device, int], bool]
) -> Iterator[None]:
    """Blocks keep their activations while there is room, and the rest recompute theirs."""

    def run(block: nn.Module, *inputs: Any) -> Any:
        size = sum(x.nbytes for x in inputs if getattr(x, "ndim", 0) == 3)  # the image and the text
        if has_room(inputs[0].device, HEADROOM * size):
            return block(*inputs)
        return checkpoint(block, *inputs, use_reentrant=False)

    transformer = getattr(transformer, "_orig_mod", transformer)  # inside `torch.compile`
    with ExitStack() as stack:
        if not transformer.gradient_checkpointing:  # or else the user asked for it in every block
            stack.enter_context(replaced(transformer, "gradient_checkpointing", True))
            stack.enter_context(replaced(transformer, "_gradient_checkpointing_func", run))
        yield
