"""Scorers at their true size with random weights, for a check that downloads nothing."""

import gzip
import string
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from importlib.resources import files
from typing import Any

import torch
from torch import nn

from oracle_repro.errors import require

CLIP_WORDS = 49_408
START, END = "<|startoftext|>", "<|endoftext|>"

_DEVICE: ContextVar[torch.device | None] = ContextVar("random weights", default=None)


@contextmanager
def random_weights(device: torch.device) -> Iterator[None]:
    """Inside, a published network is built on this device, and no file of it is read."""
    token = _DEVICE.set(device)
    try:
        yield
    finally:
        _DEVICE.reset(token)


def weights_are_random() -> bool:
    return _DEVICE.get() is not None


def share_layers(network: nn.Module) -> None:
    """The like layers of each stack get one set of weights: as much work, in far less memory."""
    for stack in (module for module in network.modules() if isinstance(module, nn.ModuleList)):
        first: dict[tuple[str, torch.Size], nn.Parameter] = {}
        for layer in stack:
            for name, weight in layer.named_parameters():
                weight.data = first.setdefault((name, weight.shape), weight).data


def at_random(build: Callable[[], nn.Module]) -> Any:
    device = _DEVICE.get() or torch.device("cpu")
    with torch.random.fork_rng([device] if device.type == "cuda" else []), device:
        torch.manual_seed(0)
        network = build()
    if device.type == "cpu":  # ReNO's four scorers and its model would not fit in 24 GB
        share_layers(network)
    return network.eval().requires_grad_(False)


def configuration(source: str) -> Any:
    """Of a checkpoint in transformers' layout, whose own `config.json` would be a download."""
    from transformers import CLIPConfig, Dinov2Config, Mask2FormerConfig, SiglipConfig, SwinConfig

    def tower(width: int, layers: int) -> dict[str, Any]:
        sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": layers}
        return sizes | {"num_attention_heads": 16, "hidden_act": "gelu"}

    def vit_h() -> Any:
        vision = tower(1280, 32) | {"patch_size": 14}
        return CLIPConfig(text_config=tower(1024, 24), vision_config=vision, projection_dim=1024)

    def mask2former() -> Any:
        swin_small = SwinConfig(depths=[2, 2, 18, 2], out_indices=[1, 2, 3, 4])
        return Mask2FormerConfig(backbone_config=swin_small, num_labels=80)

    def dinov2(width: int, layers: int) -> Any:
        sizes = {"num_hidden_layers": layers, "num_attention_heads": width // 64}
        return Dinov2Config(hidden_size=width, image_size=518, **sizes)

    builders: dict[str, Callable[[], Any]] = {
        "pickscore": vit_h,
        "clip-h": vit_h,
        "mask2former": mask2former,
        "siglip": SiglipConfig,  # whose defaults are the base model's
        "dinov2-large": partial(dinov2, 1024, 24),
        "dinov2-small": partial(dinov2, 384, 12),
    }
    return builders[source]()


@cache
def clip_vocabulary() -> tuple[dict[str, int], list[tuple[str, ...]]]:
    """CLIP's true tokens and merges, from the list that open_clip ships."""
    from tokenizers.pre_tokenizers import ByteLevel

    require("CLIP's vocabulary", ["open_clip"])
    packed = files("open_clip").joinpath("bpe_simple_vocab_16e6.txt.gz").read_bytes()
    symbols = sorted(ByteLevel.alphabet())
    lines = gzip.decompress(packed).decode().split("\n")[1:]
    merges = [tuple(line.split()) for line in lines[: CLIP_WORDS - 2 * len(symbols) - 2]]
    tokens = [*symbols, *(s + "</w>" for s in symbols), *map("".join, merges), START, END]
    return {token: i for i, token in enumerate(tokens)}, merges


def clip_tokenizer(pad_token: str = END) -> Any:
    from transformers import CLIPTokenizer

    vocabulary, merges = clip_vocabulary()
    return CLIPTokenizer(vocab=vocabulary, merges=merges, pad_token=pad_token, model_max_length=77)


def spelling_tokenizer() -> Any:
    """A stand-in for BERT's or SigLIP's, which spells each word out."""
    from transformers import BertTokenizer

    letters = [prefix + letter for prefix in ("", "##") for letter in string.ascii_lowercase]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters]
    return BertTokenizer(vocab={token: i for i, token in enumerate(tokens)})
