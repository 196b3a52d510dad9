"""Checks a device and a dtype that a user named."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil
import torch

from oracle_repro.errors import InputError, OutOfMemoryError, choose

DTYPES: dict[str, torch.dtype] = {
    name: getattr(torch, name) for name in ("float32", "float16", "bfloat16", "float64")
}


def pick_device(device: str | torch.device | None) -> torch.device:
    if device is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        probe = torch.zeros(1, device=device)
        probe.item()  # the meta device takes tensors too, but holds no values
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"This machine has no device {str(device)!r}; try 'cpu'.") from error
    return probe.device


def dtype_name(dtype: str | torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def check_dtype(dtype: str | torch.dtype | None) -> torch.dtype | None:
    return None if dtype is None else choose("dtype", dtype_name(dtype), DTYPES)


@contextmanager
def with_threads(count: int) -> Iterator[None]:
    """Of PyTorch, on the CPU."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def free_memory() -> None:
    """Give back what a dropped network held, before the next one loads."""
    gc.collect()
    with suppress(RuntimeError):  # of a GPU that has failed, which must not hide the first error
        torch.cuda.empty_cache()


def free_bytes(device: torch.device) -> int:
    """What new tensors can take. Apple's GPUs share the CPU's memory."""
    if device.type != "cuda":
        return int(psutil.virtual_memory().available)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def weight_bytes(*parts: object) -> int:
    """Of those parts that are networks."""
    networks = (part for part in parts if isinstance(part, torch.nn.Module))
    return sum(
        x.nbytes for network in networks for x in (*network.parameters(), *network.buffers())
    )


def size(count: float) -> str:
    """Of so many bytes."""
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def check_room(device: torch.device, needed: int, advice: str = "") -> None:
    if needed > (free := free_bytes(device)):
        problem = f"The weights take {size(needed)}; {device} has {size(free)} free."
        raise OutOfMemoryError(f"{problem} {advice}".strip())
