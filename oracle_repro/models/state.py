"""What a loaded pipeline holds: to name it, to tell if a plug-in changed it, and to put it back."""

import hashlib
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from oracle_repro.devices import weight_bytes
from oracle_repro.errors import ModelUnavailableError
from oracle_repro.plugins.ownership import name_of
from oracle_repro.plugins.recipe import PLAIN, digest_of

INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
# The libraries set these as they go, and they change no result.
PASSING = ("gradient_checkpointing", "hf_device_map", "name_or_path")
MOST_COPIED = 10**9  # bytes of weights
COLUMNS = 1024  # of the matrix that a checksum reads

State = dict[str, str]  # by component


def checksum(tensor: Tensor) -> str:
    """Exact, and the same on any device. A version counter would miss a write through `.data`.

    The memory is read as a matrix. Its rows' and its columns' sums also show entries that have only
    changed places, and need no copy, for which a plug-in may have left no room.
    """
    if tensor.is_meta or type(tensor.data) is not Tensor or tensor.itemsize not in INTEGERS:
        return str(tensor.shape)
    order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
    flat = tensor.detach().permute(order).reshape(-1).view(INTEGERS[tensor.itemsize])
    each = 8 // tensor.itemsize
    if flat.storage_offset() % each or flat.stride() != (1,):  # a slice of another tensor
        flat = flat.clone(memory_format=torch.contiguous_format)
    whole = len(flat) - len(flat) % (each * COLUMNS)
    parts = [flat[whole:]]
    if whole:  # as int64, since a sum would first copy any other type to that
        matrix = flat[:whole].view(torch.int64).view(-1, COLUMNS)
        parts += [matrix.sum(dim=0), matrix.sum(dim=1)]
    digest = hashlib.sha256(b"".join(part.cpu().numpy().tobytes() for part in parts)).hexdigest()
    layout = [axis for axis in order if tensor.shape[axis] > 1]
    return f"{tensor.dtype} {tuple(tensor.shape)} {layout} {digest}"


def plainly(value: Any) -> Any:
    if isinstance(value, dict):
        return sorted((str(k), plainly(v)) for k, v in value.items() if not str(k).startswith("_"))
    if isinstance(value, list | tuple):
        return list(map(plainly, value))
    return value if isinstance(value, PLAIN) else name_of(value)


def of_module(module: nn.Module) -> Iterator[Any]:
    """Its switches, such as FreeU's and an adapter's, its attention processor and its hooks."""
    yield type(module).__name__
    for name, value in vars(module).items():
        if name in HOOKS:  # transformers adds hooks of its own when it is first called
            origins = (getattr(hook, "__module__", None) or "" for hook in value.values())
            yield [origin for origin in origins if not origin.startswith("transformers.")]
        elif name not in PASSING and ("adapter" in name or not name.startswith("_")):
            yield name, plainly(value)


def of_scheduler(scheduler: Any) -> Iterator[Any]:
    """Every call changes most of its attributes, so it is known by the steps that it would take."""
    yield [name for name, value in vars(scheduler).items() if callable(value)]
    fresh = deepcopy(scheduler)
    with suppress(TypeError, ValueError):  # it may need more than a number
        fresh.set_timesteps(4, **{"mu": 1} if fresh.config.get("use_dynamic_shifting") else {})
        yield [getattr(fresh, name, torch.zeros(0)).tolist() for name in ("timesteps", "sigmas")]


def of_weights(network: nn.Module, exactly: bool) -> Iterator[str]:
    from accelerate.utils import align_module_device, has_offloaded_params

    for module in network.modules():
        # Offloading by layer keeps the weights outside the module, where no plug-in would write.
        with (
            align_module_device(module, "cpu")
            if exactly and has_offloaded_params(module)
            else nullcontext()
        ):
            weights = (*module.parameters(recurse=False), *module.buffers(recurse=False))
            yield from list(map(digest_of if exactly else checksum, weights))


def configuration(part: Any) -> list[dict[str, Any]]:
    """diffusers keeps each entry twice, as an item and as an attribute, and reads either."""
    config = getattr(part, "config", None)
    return [x for x in (config, getattr(config, "__dict__", None)) if isinstance(x, dict)]


def of_part(part: Any, exactly: bool) -> Iterator[Any]:
    yield plainly(part)
    yield from map(plainly, configuration(part))
    if isinstance(part, nn.Module):
        yield from (list(of_module(module)) for module in part.modules())
        yield from of_weights(part, exactly)
    elif hasattr(part, "set_timesteps"):
        yield from of_scheduler(part)
    elif is_tokenizer(part):
        yield len(part), sorted(part.added_tokens_decoder), part.model_max_length, part.pad_token


def is_tokenizer(part: Any) -> bool:
    return hasattr(part, "added_tokens_decoder")


def state_of(pipe: Any, exactly: bool = False) -> State:
    """With checksums of the weights, or if `exactly` with their hashes, which takes longer."""
    parts = {name: part for name, part in vars(pipe).items() if not name.startswith("_")}
    found = {name: str(list(of_part(part, exactly))) for name, part in parts.items()}
    return found | {"configuration": str(plainly(configuration(pipe)))}


def changes(before: State, after: State) -> list[str]:
    return [name for name in before | after if before.get(name) != after.get(name)]


class Lent:
    """A pipeline that a user built. It cannot be loaded again, so it is put back as it came."""

    def __init__(self, pipe: Any) -> None:
        self.pipe, self.state = pipe, state_of(pipe)
        self.hash = hashlib.sha256(
            str(sorted(state_of(pipe, exactly=True).items())).encode()
        ).hexdigest()
        networks = [part for part in vars(pipe).values() if isinstance(part, nn.Module)]
        owners = [pipe, pipe.scheduler, *(m for network in networks for m in network.modules())]
        # Hooks, weights and submodules are all entries of dictionaries.
        inner = [
            x for each in owners for x in vars(each).values() if type(x) in (dict, OrderedDict)
        ]
        configs = [x for part in (pipe, *vars(pipe).values()) for x in configuration(part)]
        self.entries = [(x, dict(x)) for x in (*map(vars, owners), *inner, *configs)]
        is_small = weight_bytes(*networks) <= MOST_COPIED
        weights = (x for network in networks for x in (*network.parameters(), *network.buffers()))
        self.weights = [(x, x.detach().clone()) for x in weights if is_small]
        self.tokenizers = [(x, deepcopy(x)) for x in vars(pipe).values() if is_tokenizer(x)]

    def restore(self) -> None:
        for tokenizer, spare in self.tokenizers:
            if list(of_part(tokenizer, False)) != list(of_part(spare, False)):
                vars(tokenizer).update(vars(deepcopy(spare)))
        for now, before in self.entries:
            if list(now) != list(before) or any(now[k] is not v for k, v in before.items()):
                now.clear()
                for name, value in before.items():  # a configuration refuses `update`
                    now[name] = value
        for weight, copy in self.weights:
            if checksum(weight) != checksum(copy):
                weight.data = copy.clone()

    def load(self) -> Any:
        self.restore()
        if changed := changes(self.state, state_of(self.pipe)):
            raise ModelUnavailableError(
                f"A plug-in changed the {changed[0]} of your pipeline, which cannot be put back; "
                "load the pipeline again. What was finished is kept."
            )
        return self.pipe
