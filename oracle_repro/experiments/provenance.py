"""What a result was measured with."""

import platform
from importlib.metadata import version
from typing import Any

import torch

from oracle_repro import __version__
from oracle_repro.backbones import backbone_for


def provenance(pipe: Any) -> dict[str, str]:
    backbone = backbone_for(pipe)
    device = backbone.device
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    else:
        hardware = f"{platform.machine()} {device.type}, {torch.get_num_threads()} threads"
    return {
        "hardware": hardware,
        "dtype": str(backbone.dtype).removeprefix("torch."),
        "oracle-repro": __version__,
        **{name: version(name) for name in ("torch", "diffusers", "transformers")},
    }
