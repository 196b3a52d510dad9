"""Loads a scorer strictly: a missing, extra or misshapen tensor is an error, never a default."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from oracle_repro.downloads.fetch import fetch, fetch_folder
from oracle_repro.errors import FileUnavailableError, OracleError, explain_out_of_memory
from oracle_repro.metrics.random_weights import at_random, configuration, weights_are_random

State = dict[str, Any]


@contextmanager
def loading(path: Path) -> Iterator[None]:
    try:
        # Weights made in inference mode would let no gradient through.
        with explain_out_of_memory(f"loading {path}", "free some"), torch.inference_mode(False):
            yield
    except OracleError:
        raise
    except pickle.UnpicklingError as error:
        raise FileUnavailableError(
            f"{path} is damaged, or holds objects other than tensors, which are never loaded."
        ) from error
    except (
        OSError,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
        RuntimeError,
        SafetensorError,
    ) as error:
        reason = " ".join(str(error).split())[:300].rstrip(".")
        raise FileUnavailableError(f"{path} is not the expected checkpoint: {reason}.") from error


def read_checkpoint(path: Path) -> State:
    if path.suffix == ".safetensors":
        return load_file(path)
    return dict(torch.load(path, map_location="cpu", weights_only=True))


def load_network(
    build: Callable[[], nn.Module], source: str, select: Callable[[State], State] = lambda s: s
) -> Any:
    """`select` turns the file's contents into the state of the network that `build` makes."""
    if weights_are_random():
        return at_random(build)
    from accelerate import init_empty_weights

    with loading(path := fetch(source)):
        with init_empty_weights(include_buffers=False):  # drawing a billion weights takes long
            network = build()
        network.load_state_dict(select(read_checkpoint(path)), strict=True, assign=True)
        return network.eval().requires_grad_(False)


def load_pretrained(model_class: Any, folder: Path) -> Any:
    """transformers only warns about tensors that do not fit, and leaves their layers random."""
    with loading(folder):
        model, report = model_class.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True, output_loading_info=True
        )
        # Older versions saved these, which hold nothing learned.
        counters = ("num_batches_tracked", "position_ids", "relative_position_index")
        extra = [key for key in report["unexpected_keys"] if not key.endswith(counters)]
        # transformers 5 gave the Swin backbone a last norm, whose output it does not use.
        missing = [key for key in report["missing_keys"] if ".swin.layernorm." not in key]
        for fault, keys in [("lacks", missing), ("has the extra", extra)]:
            if keys:
                raise ValueError(f"it {fault} tensor {min(keys)}")
        return model.eval().requires_grad_(False)


def load_published(model_class: Any, source: str) -> Any:
    if weights_are_random():
        return at_random(lambda: model_class(configuration(source)))
    return load_pretrained(model_class, fetch_folder(source))


def place(network: Any, device: torch.device, dtype: torch.dtype) -> Any:
    with torch.inference_mode(False), explain_out_of_memory("loading a scorer", "use --device cpu"):
        return network.to(device, dtype)
