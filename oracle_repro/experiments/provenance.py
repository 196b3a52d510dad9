"""What a result was measured with."""

import platform
from functools import cache
from importlib.metadata import version
from typing import Any

import torch

from oracle_repro import __version__
from oracle_repro.backbones import backbone_for


@cache
def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "diffusers", "transformers")}
    return {"oracle-repro": __version__} | libraries


def environment(device: torch.device) -> dict[str, str]:
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    else:
        hardware = f"{platform.machine()} {device.type}, {torch.get_num_threads()} threads"
    return {"hardware": hardware} | versions()


def provenance(pipe: Any) -> dict[str, str]:
    backbone = backbone_for(pipe)
    return environment(backbone.device) | {"dtype": str(backbone.dtype).removeprefix("torch.")}
