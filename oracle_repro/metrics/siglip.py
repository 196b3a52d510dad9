"""SigLIP (Zhai et al. 2023): how well an image fits its text. No built-in method optimises it."""

from functools import cached_property
from typing import Any

from PIL.Image import Image
from torch import Tensor

from oracle_repro.downloads.fetch import fetch_folder
from oracle_repro.metrics.checkpoints import load_published, loading, place
from oracle_repro.metrics.clip import Cosine, unit_length
from oracle_repro.metrics.pixels import bicubic, squashed
from oracle_repro.metrics.random_weights import spelling_tokenizer, weights_are_random

SIDE, TEXT_POSITIONS = 224, 64


class Siglip(Cosine):
    name, label = "siglip", "SigLIP"
    unit, scale = "100 × cosine", 100.0
    sources = ("siglip",)

    @cached_property
    def network(self) -> Any:
        from transformers import SiglipModel

        return place(load_published(SiglipModel, "siglip"), self.device, self.dtype)

    @cached_property
    def tokenizer(self) -> Any:
        """Not the checkpoint's `tokenizer.json`, which keeps the /, < and > that this drops."""
        from transformers import SiglipTokenizer

        if weights_are_random():
            return spelling_tokenizer()
        with loading(path := fetch_folder("siglip") / "spiece.model"):
            return SiglipTokenizer(str(path))

    def preprocess(self, image: Image) -> Tensor:
        return 2 * squashed(image, SIDE) - 1

    def preprocess_pixels(self, pixels: Tensor) -> Tensor:
        return 2 * bicubic(pixels, SIDE, SIDE) - 1

    def embed_images(self, inputs: Tensor) -> Tensor:
        return unit_length(self.network.get_image_features(inputs).pooler_output)

    def token_ids(self, texts: list[str]) -> Tensor:
        """SigLIP was trained with all 64 positions and no mask, and pools at the last of them."""
        tokens = self.tokenizer(
            texts, padding="max_length", truncation=True, max_length=TEXT_POSITIONS
        )
        ids: Tensor = tokens.convert_to_tensors("pt").input_ids
        return ids

    def embed_ids(self, ids: Tensor) -> Tensor:
        return unit_length(self.network.get_text_features(ids.to(self.device)).pooler_output)

    def embed_texts(self, texts: list[str]) -> Tensor:
        return self.embed_ids(self.token_ids(texts))
