"""What a result was measured with."""

import platform
from typing import Any

import torch

from oracle_repro import __version__
from oracle_repro.devices import dtype_name
from oracle_repro.fingerprint import library_versions
from oracle_repro.models.families import model_for
from oracle_repro.precision import uses_tf32


def environment(device: torch.device) -> dict[str, str]:
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    else:
        hardware = f"{platform.machine()} {device.type}, {torch.get_num_threads()} threads"
    libraries = {name: library_versions()[name] for name in ("torch", "diffusers", "transformers")}
    tf32 = {"tf32": "on" if uses_tf32() else "off"} if device.type == "cuda" else {}
    return {"hardware": hardware, **tf32, "oracle-repro": __version__} | libraries


def provenance(pipe: Any) -> dict[str, str]:
    model = model_for(pipe)
    offloaded = {"offloaded": "yes"} if hasattr(model.denoiser, "_hf_hook") else {}
    return environment(model.device) | {"dtype": dtype_name(model.dtype)} | offloaded
