"""Loads a pipeline by name, hub id or folder."""

import json
import math
import os
from pathlib import Path
from typing import Any

import torch

from oracle_repro.devices import check_dtype, pick_device
from oracle_repro.errors import InputError, explain_out_of_memory
from oracle_repro.models.base import Model
from oracle_repro.models.catalogue import Listing, find_model
from oracle_repro.models.families import family_of
from oracle_repro.models.files import explain_damage, find_index, local_folder, pick_variant
from oracle_repro.models.traits import DECLARED


def default_dtype(listing: Listing, family: type[Model], on_cpu: bool) -> torch.dtype:
    is_miniature = listing.traits and listing.traits.miniature
    return torch.float32 if is_miniature or on_cpu else family.half_precision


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


def load_pipeline(
    name: str | os.PathLike[str] | Listing,
    *,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    offload: bool = False,
    checkpointing: bool = False,
    **options: Any,
) -> Any:
    """A stock diffusers pipeline, ready for any method.

    Args:
        name: "sdxl", "sdxl-turbo", "sd3.5-medium", "sd1.5", "sd-turbo", "flux.1-dev",
            "flux.1-schnell", "pixart-sigma", "mini-sdxl", "mini-sdxl-hard", "mini-turbo",
            "mini-sd3", a hub id or a folder.
        device: By default the accelerator, if there is one.
        dtype: By default float32 on a CPU and for miniatures, else the model's half precision.
        offload: Keep each network on the CPU until it is called, to fit a smaller GPU.
        checkpointing: Recompute activations in a backward pass, for the same reason.
        options: Passed on to `from_pretrained`, such as `text_encoder_3=None`.
    """
    if not isinstance(name, str | os.PathLike | Listing):
        raise InputError(f"The model must be a name, a hub id or a folder, not {name!r}.")
    listing = find_model(str(Path(name).absolute()) if isinstance(name, os.PathLike) else name)
    if listing.lent:
        return listing.lent.load()
    device = pick_device(device)
    dtype = check_dtype(options.pop("torch_dtype", dtype))  # diffusers takes either name
    options = {"revision": listing.revision} | options

    from diffusers import DiffusionPipeline

    advice = "pass offload=True (--offload) or a half-precision dtype"
    with (
        torch.inference_mode(False),
        explain_damage(listing.source),
        explain_out_of_memory(f"loading {listing.source}", advice),
    ):
        # The index alone tells an unsupported model, before gigabytes are downloaded.
        index = json.loads(find_index(listing.source, options).read_bytes())
        family = family_of(str(index.get("_class_name")))
        dtype = dtype or default_dtype(listing, family, device.type == "cpu")
        options = family.load_options | {"variant": pick_variant(listing, dtype)} | options
        pinned = options["revision"] == listing.revision and not options.get("force_download")
        variant, cache = options["variant"], options.get("cache_dir")
        source = (pinned and local_folder(listing, variant, options, cache)) or listing.source
        pipe = DiffusionPipeline.from_pretrained(str(source), dtype=dtype, **options)
        check_tokenizers(pipe)
        if listing.traits and family.denoiser_name not in options:  # or else it is another model
            DECLARED[getattr(pipe, family.denoiser_name)] = listing.traits
        if checkpointing:
            family(pipe).recompute(True)
        if offload and device.type != "cpu":
            pipe.enable_model_cpu_offload(device=device)
            return pipe
        return pipe.to(device, silence_dtype_warnings=True)
