"""Loads a pipeline by name, hub id or folder."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from safetensors import SafetensorError

from oracle_repro.backbones import family_of
from oracle_repro.backbones.models import MODELS, Model, find_model
from oracle_repro.errors import (
    InputError,
    ModelUnavailableError,
    OracleError,
    choose,
    explain_out_of_memory,
)

DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
INDEX = "model_index.json"
HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only")


def pick_device(device: str | torch.device | None) -> torch.device:
    if device is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"This machine has no device {str(device)!r}; try 'cpu'.") from error


def pick_variant(model: Model, dtype: torch.dtype) -> str | None:
    folder = Path(model.source)
    if folder.is_dir():  # a download for float16 holds only the files of that variant
        plain = any(folder.glob("*/diffusion_pytorch_model.safetensors"))
        return "fp16" if any(folder.glob("*/*.fp16*.safetensors")) and not plain else None
    return "fp16" if model.has_fp16_files and dtype == torch.float16 else None


def find_index(source: str, options: dict[str, Any]) -> Path:
    """The model's `model_index.json`, from its folder or from the hub."""
    if source and Path(source).is_dir():
        if not Path(source, INDEX).is_file():
            raise ModelUnavailableError(
                f"The folder {source} has no {INDEX}; give the top of a diffusers folder."
            )
        return Path(source, INDEX)
    if Path(source).is_file():
        raise ModelUnavailableError(
            f"{source} is a file; give a diffusers folder, which `save_pretrained` writes."
        )
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
        raise ModelUnavailableError(
            f"{source!r} is not a folder, a hub id (owner/name) or one of {', '.join(MODELS)}."
        )
    try:
        hub_options = {key: options[key] for key in HUB_OPTIONS if key in options}
        return Path(hf_hub_download(source, INDEX, **hub_options))
    except (OSError, ValueError, EntryNotFoundError) as error:
        raise ModelUnavailableError(
            f"Cannot get {source} from the hub: check the name and the connection, and if it is "
            f"gated accept its licence at https://huggingface.co/{source} and log in with "
            "`hf auth login`, or give the folder of a local copy instead."
        ) from error


@contextmanager
def explain_damage(source: str) -> Iterator[None]:
    try:
        yield
    except OracleError:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise ModelUnavailableError(f"The model {source} does not load: {reason}.") from error


def load_pipeline(
    name: str | os.PathLike[str],
    *,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    offload: bool = False,
    **options: Any,
) -> Any:
    """A stock diffusers pipeline, ready for `oracle_noise`.

    Args:
        name: "sdxl", "sdxl-turbo", "sd3.5-medium", "mini-sdxl", a hub id or a folder.
        device: By default the accelerator, if there is one.
        dtype: By default float32 on a CPU and for miniatures, else the model's half precision.
        offload: Keep each network on the CPU until it is called, to fit a smaller GPU.
        options: Passed on to `from_pretrained`, such as `text_encoder_3=None`.
    """
    model = find_model(name if isinstance(name, str) else str(Path(name).absolute()))
    device = pick_device(device)
    if isinstance(dtype, str):
        dtype = choose("dtype", dtype, DTYPES)
    options = {"revision": model.revision} | options

    from diffusers import DiffusionPipeline

    advice = "pass offload=True (--offload) or a half-precision dtype"
    with (
        torch.inference_mode(False),
        explain_out_of_memory(f"loading {name}", advice),
        explain_damage(model.source),
    ):
        # The index alone tells an unsupported model, before gigabytes are downloaded.
        index = json.loads(find_index(model.source, options).read_bytes())
        family = family_of(str(index.get("_class_name")))
        if dtype is None:
            full = model.miniature or device.type == "cpu"
            dtype = torch.float32 if full else family.half_precision
        options = family.load_options | {"variant": pick_variant(model, dtype)} | options
        pipe = DiffusionPipeline.from_pretrained(model.source, dtype=dtype, **options)
        if offload and device.type != "cpu":
            pipe.enable_model_cpu_offload(device=device)
            return pipe
        return pipe.to(device, silence_dtype_warnings=True)
