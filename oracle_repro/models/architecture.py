"""A pipeline with random weights, built from a model's configuration files alone."""

import json
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from torch import nn

from oracle_repro.devices import weight_bytes
from oracle_repro.models.catalogue import MODELS, Listing, find_model
from oracle_repro.models.families import family_of
from oracle_repro.models.files import INDEX, explain_damage, find_index


def stand_in_tokenizers(networks: dict[str, Any]) -> dict[str, Any]:
    """The configuration has no vocabulary, and random weights need no particular one."""
    from oracle_repro.miniature.tokenizer import END, build_t5_tokenizer, build_tokenizer

    def stand_in(encoder: Any) -> Any:
        if not type(encoder).__name__.startswith("CLIP"):
            return build_t5_tokenizer()
        # Only OpenAI's CLIP pads with its end token.
        tokenizer = build_tokenizer(END if encoder.config.hidden_act == "quick_gelu" else "!")
        del tokenizer.init_kwargs["known_words"]  # this marks a miniature
        return tokenizer

    encoders = {name: x for name, x in networks.items() if name.startswith("text_encoder")}
    return {name.replace("text_encoder", "tokenizer"): stand_in(x) for name, x in encoders.items()}


@contextmanager
def building_in(dtype: torch.dtype) -> Iterator[None]:
    """T5 alone would take 19 GB if it were built in float32 and then cast."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def stack_of(encoder: Any) -> nn.ModuleList:
    return next(module for module in encoder.modules() if isinstance(module, nn.ModuleList))


def read_object(path: Path) -> dict[str, Any]:
    if not isinstance(entries := json.loads(path.read_bytes()), dict):
        raise ValueError(f"its {path.name} is not an object")
    return entries


def shipped_files(name: str) -> dict[str, dict[str, Any]]:
    """What a named model's configuration files hold, by their paths."""
    data = tomllib.loads(Path(__file__).with_name("architectures.toml").read_text(encoding="utf-8"))
    files = {INDEX: {"_class_name": data[name].pop("pipeline")}}
    for part, entries in data[name].items():
        files[INDEX][part] = entries.pop("class")
        files[config_file(part)] = data["parts"].get(entries.pop("part", None), {}) | entries
    return files


def config_file(part: str) -> str:
    return "scheduler/scheduler_config.json" if part == "scheduler" else f"{part}/config.json"


class Architecture:
    def __init__(self, name: str | Listing) -> None:
        model = find_model(name)
        self.source, self.revision = model.source, model.revision
        pinned = {(each.source, each.revision): n for n, each in MODELS.items() if each.revision}
        known = pinned.get((model.source, model.revision or ""))
        self.shipped = shipped_files(known) if known else {}
        with explain_damage(self.source):
            index = self.shipped.get(INDEX) or read_object(
                find_index(self.source, {"revision": self.revision})
            )
        self.family = family_of(str(index.get("_class_name")))
        self.options = dict(index)
        # Each component's library and class. One that the model lacks has None for both.
        self.parts = {k: self.options.pop(k) for k, v in index.items() if v and type(v) is list}
        self.encoders = [k for k, v in self.parts.items() if k.startswith("text_encoder") and v[0]]
        self.networks = [*self.encoders, self.family.denoiser_name, *{"vae"} & self.parts.keys()]
        with explain_damage(self.source):
            self.configs = {p: self.read(config_file(p)) for p in [*self.networks, "scheduler"]}

    def read(self, file: str) -> dict[str, Any]:
        if self.shipped:
            return self.shipped[file]
        if Path(self.source).is_dir():
            return read_object(Path(self.source, file))
        return read_object(Path(hf_hub_download(self.source, file, revision=self.revision)))

    def build(self, part: str, dtype: torch.dtype, **changes: int) -> Any:
        """On the default device. `changes` replace the entries that a text encoder has."""
        with explain_damage(self.source):
            library, name = self.parts.get(part, (None, None))
            known = library in ("diffusers", "transformers")
            if not (kind := known and getattr(import_module(library), str(name), None)):
                raise ValueError(f"its {INDEX} names no known class for the {part}")
            entries = self.configs[part]
            if name == "Transformer2DModel" and entries.get("norm_type") == "ada_norm_single":
                kind = import_module(library).PixArtTransformer2DModel  # as `from_pretrained` does
            if part == "scheduler":
                return kind.from_config(entries)
            with building_in(dtype):
                if library == "diffusers":
                    network = kind.from_config(entries)
                else:
                    config = kind.config_class.from_dict(deepcopy(entries))
                    config.dtype = dtype  # or a part of CLIP would take that of the published file
                    config.update({k: v for k, v in changes.items() if hasattr(config, k)})
                    network = kind(config)
        for module in network.modules():  # SD3's table of positions ignores the default
            for name, buffer in module.named_buffers(recurse=False):
                setattr(module, name, buffer.to(dtype) if buffer.is_floating_point() else buffer)
        return network.eval()

    def encoder_of_two_layers(self, part: str, dtype: torch.dtype) -> Any:
        """The second layer stands for all that follow: as much work, in far less memory."""
        with torch.device("meta"):
            depth = len(stack_of(self.build(part, dtype)))
        encoder = self.build(part, dtype, num_hidden_layers=min(depth, 2))
        (layers := stack_of(encoder)).extend([layers[-1]] * (depth - len(layers)))
        encoder.config.num_hidden_layers = depth
        return encoder

    def pipeline(self, networks: dict[str, Any]) -> Any:
        given = self.options | self.family.load_options | stand_in_tokenizers(networks) | networks
        given["requires_safety_checker"] = False
        given["scheduler"] = self.build("scheduler", torch.float32)
        kind = getattr(import_module("diffusers"), self.family.pipeline_class)
        required = (p for p in signature(kind).parameters.values() if p.default is p.empty)
        names = {p.name for p in required} | (given.keys() & signature(kind).parameters)
        return kind(**{name: given.get(name) for name in names})

    def network(self, part: str, dtype: torch.dtype, share_layers: bool) -> Any:
        shared = share_layers and part in self.encoders
        return self.encoder_of_two_layers(part, dtype) if shared else self.build(part, dtype)

    def weight_bytes(self, dtype: torch.dtype, share_layers: bool) -> dict[str, int]:
        with torch.device("meta"):
            return {p: weight_bytes(self.network(p, dtype, share_layers)) for p in self.networks}

    def with_random_weights(
        self, dtype: torch.dtype, device: torch.device, share_layers: bool
    ) -> Any:
        with torch.random.fork_rng([device] if device.type == "cuda" else []), device:
            torch.manual_seed(0)
            networks = {part: self.network(part, dtype, share_layers) for part in self.networks}
        return self.pipeline(networks)
