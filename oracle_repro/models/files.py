"""Where a model's files are, and how they get here."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError

from oracle_repro.devices import DTYPES
from oracle_repro.downloads.fetch import COPIES, NETWORK_ERRORS, ask_hub
from oracle_repro.errors import ModelUnavailableError, OracleError
from oracle_repro.models.catalogue import MODELS, Listing, find_model

INDEX = "model_index.json"
HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only")
VOCABULARIES = (["tokenizer.json"], ["vocab.json", "merges.txt"], ["spiece.model"])  # any one


@contextmanager
def explain_damage(source: str) -> Iterator[None]:
    try:
        yield
    except OracleError:
        raise
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        raise ModelUnavailableError(f"The model {source} does not load: {reason}.") from error


@contextmanager
def explain_absence(source: str) -> Iterator[None]:
    try:
        yield
    except NETWORK_ERRORS as error:
        names = [name for name, listing in MODELS.items() if listing.source == source]
        instead = (
            f"set {COPIES} to a folder that holds a copy as {names[0]}/"
            if names
            else "give the folder of a local copy"
        )
        raise ModelUnavailableError(
            f"Cannot get {source} from the hub: check the name and the connection, and if it is "
            f"gated accept its licence at https://huggingface.co/{source} and log in with "
            f"`hf auth login`, or {instead}."
        ) from error


def pick_variant(listing: Listing, dtype: torch.dtype) -> str | None:
    folder = Path(listing.source)
    if folder.is_dir():  # a download for float16 holds only the files of that variant
        files = list(folder.glob("*/*.safetensors"))
        plain = {file.parent for file in files if ".fp16" not in file.name}
        return "fp16" if any(file.parent not in plain for file in files) else None
    return "fp16" if listing.has_fp16_files and dtype == torch.float16 else None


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
    # `hf_hub_download` can call the hub even for a file that it has.
    if re.fullmatch("[0-9a-f]{40}", revision := str(options.get("revision"))):
        cached = try_to_load_from_cache(source, INDEX, options.get("cache_dir"), revision)
        if isinstance(cached, str):
            return Path(cached)
    with explain_absence(source):
        hub_options = {key: options[key] for key in HUB_OPTIONS if key in options}
        return Path(hf_hub_download(source, INDEX, **hub_options))


def is_whole(part: Path, variant: str | None) -> bool:
    """Whether a download has finished one component. A file appears only once it is whole."""

    def has(*names: str) -> bool:
        return all((part / name).is_file() for name in names)

    if part.name == "scheduler":
        return has("scheduler_config.json")
    if part.name.startswith("tokenizer"):
        return any(has("tokenizer_config.json", *files) for files in VOCABULARIES)
    if part.name == "feature_extractor":
        return has("preprocessor_config.json")
    mark = f".{variant}" if variant else ""
    for stem in ("model", "diffusion_pytorch_model"):  # of transformers, and of diffusers
        if has(shards := f"{stem}.safetensors.index{mark}.json"):
            files = json.loads((part / shards).read_bytes())["weight_map"].values()
            return has("config.json", *files)
        if has("config.json", f"{stem}{mark}.safetensors"):
            return True
    return False


def components(index: Path) -> list[Path]:
    entries = json.loads(index.read_bytes()).items()
    return [index.parent / name for name, kind in entries if isinstance(kind, list) and kind[0]]


def local_folder(
    listing: Listing, variant: str | None, without: Collection[str] = (), cache: Any = None
) -> Path | None:
    """The model's own folder, or its pinned revision in the hub's cache if all of that is there.

    Loading from here makes no network call. By its id, diffusers would ask the hub every time.
    """
    if listing.revision is None:
        return Path(listing.source) if Path(listing.source).is_dir() else None
    index = try_to_load_from_cache(listing.source, INDEX, cache, listing.revision)
    if not isinstance(index, str):
        return None
    with explain_damage(index):
        parts = (part for part in components(Path(index)) if part.name not in without)
        return Path(index).parent if all(is_whole(part, variant) for part in parts) else None


def check_copy(folder: Path) -> None:
    """A user's folder may have either variant of each part, or weights in the older format."""
    with explain_damage(str(folder)):
        for part in components(find_index(str(folder), {})):
            if not (is_whole(part, None) or is_whole(part, "fp16") or any(part.glob("*.bin"))):
                raise ValueError(f"files are missing from its {part.name} folder")


def folder_of(name: str | Listing, dtype: str) -> Path | None:
    """Where a named model would be loaded from, or None if it must be downloaded first."""
    listing = find_model(name)
    return local_folder(listing, pick_variant(listing, DTYPES[dtype]))


def reach_pipeline(name: str | Listing) -> None:
    """Ask whether the hub would serve a named model, and download nothing."""
    listing = find_model(name)
    with explain_absence(listing.source):
        ask_hub(listing.source, INDEX, listing.revision)


def download_pipeline(name: str | Listing, dtype: str) -> None:
    """Get the files that `load_pipeline` will read, without loading them."""
    if folder := folder_of(name, dtype):
        check_copy(folder)
        return
    from diffusers import DiffusionPipeline

    reach_pipeline(name)  # diffusers' own first question has no time limit
    listing = find_model(name)
    with explain_damage(listing.source), explain_absence(listing.source):
        variant = pick_variant(listing, DTYPES[dtype])
        DiffusionPipeline.download(listing.source, variant=variant, revision=listing.revision)
