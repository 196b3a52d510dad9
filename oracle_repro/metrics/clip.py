"""The cosine between an image and its text in a CLIP, and the CLIP scores."""

import math
from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn import functional

from oracle_repro.downloads.fetch import fetch_folder
from oracle_repro.metrics.base import Reward
from oracle_repro.metrics.checkpoints import State, load_network, load_published, loading, place
from oracle_repro.metrics.pixels import centre_square, normalise
from oracle_repro.metrics.random_weights import clip_tokenizer, weights_are_random

TEXT_POSITIONS = 77


def unit_length(vectors: Tensor) -> Tensor:
    return functional.normalize(vectors.to(torch.promote_types(vectors.dtype, torch.float32)))


class Cosine(Reward):
    @abstractmethod
    def embed_images(self, inputs: Tensor) -> Tensor:
        """Of length 1, as are the texts'."""

    @abstractmethod
    def embed_texts(self, texts: list[str]) -> Tensor: ...

    @cached_property
    def _last_texts(self) -> dict[tuple[str, ...], Tensor]:
        return {}

    def forget(self) -> None:
        self._last_texts.clear()

    def forward(self, inputs: Tensor, texts: list[str]) -> Tensor:
        # An optimiser asks about the same texts again and again.
        if (key := tuple(texts)) not in self._last_texts:
            self._last_texts.clear()
            with torch.inference_mode(False):
                distinct = list(dict.fromkeys(texts))  # a prompt often has several images
                embedded = self.embed_texts(distinct)
                self._last_texts[key] = embedded[[distinct.index(text) for text in texts]]
        return (self.embed_images(inputs) * self._last_texts[key]).sum(dim=1)


class OpenClip(Cosine):
    """A checkpoint in open_clip's layout."""

    architecture: ClassVar[str]
    packages = ("open_clip",)

    def select(self, state: State) -> State:
        return state

    @cached_property
    def network(self) -> Any:
        import open_clip

        def build() -> Any:
            return open_clip.CLIP(**open_clip.get_model_config(self.architecture))

        network = load_network(build, self.sources[0], self.select)
        return place(network, self.device, self.dtype)

    @cached_property
    def tokenizer(self) -> Any:
        from open_clip import SimpleTokenizer

        return SimpleTokenizer(context_length=TEXT_POSITIONS)

    def embed_images(self, inputs: Tensor) -> Tensor:
        return unit_length(self.network.encode_image(inputs))

    def embed_texts(self, texts: list[str]) -> Tensor:
        return unit_length(self.network.encode_text(self.tokenizer(texts).to(self.device)))


class TransformersClip(Cosine):
    """A checkpoint in transformers' layout."""

    unit = "exp(logit scale) × cosine"

    @cached_property
    def network(self) -> Any:
        from transformers import CLIPModel

        network = load_published(CLIPModel, self.sources[0])
        network.scale = math.exp(network.logit_scale.item())  # before half precision rounds it
        return place(network, self.device, self.dtype)

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import CLIPTokenizer

        if weights_are_random():
            return clip_tokenizer()
        with loading(folder := fetch_folder("clip-vocabulary")):
            return CLIPTokenizer.from_pretrained(folder)

    @property
    def scale(self) -> float:
        return float(self.network.scale)

    def preprocess(self, image: Image) -> Tensor:
        return normalise(centre_square(image, offset=math.floor))

    def embed_images(self, inputs: Tensor) -> Tensor:
        return unit_length(self.network.get_image_features(inputs).pooler_output)

    def embed_texts(self, texts: list[str]) -> Tensor:
        tokens = self.tokenizer(
            texts, padding=True, truncation=True, max_length=TEXT_POSITIONS, return_tensors="pt"
        )
        return unit_length(self.network.get_text_features(**tokens.to(self.device)).pooler_output)


class ClipScore(OpenClip):
    """The paper says only "cosine"; its values of about 70 fit 250 times that of ViT-L/14."""

    name, label = "clip", "CLIP score"
    unit, scale = "250 × cosine", 250.0
    sources: ClassVar[tuple[str, ...]] = ("clip-l",)
    architecture = "ViT-L-14-quickgelu"  # plain "ViT-L-14" loads too, with the wrong activation


class ClipH(TransformersClip):
    """The CLIP that ReNO optimises."""

    name, label = "clip-h", "CLIP score (ViT-H)"
    sources = ("clip-h", "clip-vocabulary")
