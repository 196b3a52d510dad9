"""Loads a pipeline by name, hub id or folder."""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError
from safetensors import SafetensorError

from oracle_repro.backbones import FAMILIES, family_of
from oracle_repro.backbones.base import Backbone
from oracle_repro.backbones.models import MODELS, Model, find_model
from oracle_repro.devices import DTYPES, check_dtype, pick_device
from oracle_repro.errors import (
    InputError,
    ModelUnavailableError,
    OracleError,
    explain_out_of_memory,
)

INDEX = "model_index.json"
HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only")


def default_dtype(model: Model, family: type[Backbone], on_cpu: bool) -> torch.dtype:
    return torch.float32 if model.needs_float32 or on_cpu else family.half_precision


def pick_variant(model: Model, dtype: torch.dtype) -> str | None:
    folder = Path(model.source)
    if folder.is_dir():  # a download for float16 holds only the files of that variant
        files = list(folder.glob("*/*.safetensors"))
        plain = {file.parent for file in files if ".fp16" not in file.name}
        return "fp16" if any(file.parent not in plain for file in files) else None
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


def check_tokenizers(pipe: Any) -> None:
    """Without its files a tokenizer still loads, with no words or with no limit on length."""
    for suffix in ("", "_2", "_3"):
        tokenizer, encoder = (
            getattr(pipe, n + suffix, None) for n in ("tokenizer", "text_encoder")
        )
        if tokenizer is None or encoder is None:
            continue
        positions = getattr(encoder.config, "max_position_embeddings", math.inf)
        words = len(tokenizer) - len(tokenizer.all_special_ids)
        if words < 2 or tokenizer.model_max_length > positions:
            raise ValueError(f"files are missing from its tokenizer{suffix} folder")


@contextmanager
def explain_damage(source: str) -> Iterator[None]:
    try:
        yield
    except OracleError:
        raise
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise ModelUnavailableError(f"The model {source} does not load: {reason}.") from error


def download_pipeline(name: str, dtype: str) -> None:
    """Get the files that `load_pipeline` will read, without loading them."""
    from diffusers import DiffusionPipeline

    model = find_model(name)
    find_index(model.source, {"revision": model.revision})
    if not Path(model.source).is_dir():
        with explain_damage(model.source):
            variant = pick_variant(model, DTYPES[dtype])
            DiffusionPipeline.download(model.source, variant=variant, revision=model.revision)


def is_downloaded(name: str, dtype: str) -> bool:
    """Whether the hub's cache has weights for a named model's denoiser, its largest part."""
    model = MODELS[name]
    if Path(model.source).is_dir():
        return True
    variant = pick_variant(model, DTYPES[dtype])
    file = f"diffusion_pytorch_model{f'.{variant}' if variant else ''}.safetensors"
    paths = (f"{family.denoiser_name}/{file}" for family in FAMILIES)
    return any(
        isinstance(try_to_load_from_cache(model.source, p, revision=model.revision), str)
        for p in paths
    )


def load_pipeline(
    name: str | os.PathLike[str],
    *,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    offload: bool = False,
    checkpointing: bool = False,
    **options: Any,
) -> Any:
    """A stock diffusers pipeline, ready for `oracle_noise`.

    Args:
        name: "sdxl", "sdxl-turbo", "sd3.5-medium", "mini-sdxl", "mini-turbo", "mini-sd3",
            a hub id or a folder.
        device: By default the accelerator, if there is one.
        dtype: By default float32 on a CPU and for miniatures, else the model's half precision.
        offload: Keep each network on the CPU until it is called, to fit a smaller GPU.
        checkpointing: Recompute activations in a backward pass, for the same reason.
        options: Passed on to `from_pretrained`, such as `text_encoder_3=None`.
    """
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"The model must be a name, a hub id or a folder, not {name!r}.")
    model = find_model(name if isinstance(name, str) else str(Path(name).absolute()))
    device = pick_device(device)
    dtype = check_dtype(options.pop("torch_dtype", dtype))  # diffusers takes either name
    options = {"revision": model.revision} | options

    from diffusers import DiffusionPipeline

    advice = "pass offload=True (--offload) or a half-precision dtype"
    with (
        torch.inference_mode(False),
        explain_damage(model.source),
        explain_out_of_memory(f"loading {name}", advice),
    ):
        # The index alone tells an unsupported model, before gigabytes are downloaded.
        index = json.loads(find_index(model.source, options).read_bytes())
        family = family_of(str(index.get("_class_name")))
        dtype = dtype or default_dtype(model, family, device.type == "cpu")
        options = family.load_options | {"variant": pick_variant(model, dtype)} | options
        pipe = DiffusionPipeline.from_pretrained(model.source, dtype=dtype, **options)
        check_tokenizers(pipe)
        if checkpointing:
            getattr(pipe, family.denoiser_name).enable_gradient_checkpointing()
            pipe.vae.enable_gradient_checkpointing()
        if offload and device.type != "cpu":
            pipe.enable_model_cpu_offload(device=device)
            return pipe
        return pipe.to(device, silence_dtype_warnings=True)
