"""The miniature's metrics. They ship with the package, and mean nothing outside its world."""

import random
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
import PIL.Image
import torch
from PIL.Image import Image
from torch import Tensor

from oracle_repro.downloads.fetch import sha256
from oracle_repro.errors import InputError
from oracle_repro.images import Detection
from oracle_repro.metrics.accuracy import Accuracy
from oracle_repro.metrics.base import Metric, Rows
from oracle_repro.metrics.checkpoints import load_pretrained, place
from oracle_repro.metrics.clip import TransformersClip
from oracle_repro.metrics.frechet import Frechet, Gaussian
from oracle_repro.metrics.geneval import is_correct
from oracle_repro.metrics.pixels import centre_square, centre_square_pixels
from oracle_repro.metrics.vendi import Diversity
from oracle_repro.miniature import WEIGHTS, judge
from oracle_repro.miniature.language import COLORS, SHAPES, parse
from oracle_repro.miniature.scenes import IMAGE_SIZE, random_scene, render
from oracle_repro.prompts.prompt import Prompt
from oracle_repro.prompts.shapes import shapes_prompts
from oracle_repro.prompts.spec import Spec

FOLDER = WEIGHTS / "mini-clip"
REFERENCE_SCENES = 20  # for each prompt


@cache
def clip_checkpoint() -> str:
    return f"mini-clip (SHA-256 {sha256(FOLDER / 'model.safetensors')})"


class Judge(Accuracy):
    name, label = "judge", "Judge"
    miniature = True
    classes, colors = SHAPES, COLORS

    def spec(self, prompt: Prompt) -> Spec:
        if prompt.spec:
            return prompt.spec
        if request := parse(prompt.text):
            return request.spec()
        raise InputError(
            f"The judge cannot tell what {prompt.text!r} asks for; it reads prompts such as "
            "'two red circles' and 'a photo of a ring left of a blue square'."
        )

    def check(self, prompts: Sequence[Prompt], sizes: Iterable[tuple[int, int]] = ()) -> None:
        super().check(prompts, sizes)
        for size in sizes:
            self.check_size(size)

    def check_size(self, size: tuple[int, int]) -> None:
        if size != (IMAGE_SIZE, IMAGE_SIZE):
            raise InputError(
                f"The judge reads the miniature's {IMAGE_SIZE}×{IMAGE_SIZE} images, "
                "not {}×{}.".format(*size)
            )

    def detect(self, image: Image, spec: Spec) -> list[Detection]:
        self.check_size(image.size)
        return judge.detect(image)


def rights(images: Sequence[Image], text: str) -> list[bool] | None:
    """Whether each image shows what the text asks for. None if the judge cannot tell."""
    request = parse(text)
    if request is None or any(image.size != (IMAGE_SIZE, IMAGE_SIZE) for image in images):
        return None
    return [is_correct(request.spec(), judge.detect(image)) for image in images]


class MiniClip(TransformersClip):
    name, label = "mini-clip", "Small CLIP"
    unit, scale = "100 × cosine", 100.0
    miniature = True

    @cached_property
    def network(self) -> Any:
        from transformers import CLIPModel

        return place(load_pretrained(CLIPModel, FOLDER), self.device, self.dtype)

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import CLIPTokenizer

        return CLIPTokenizer.from_pretrained(FOLDER)

    def networks(self) -> list[str]:
        return [clip_checkpoint()]

    def features(self) -> Metric:
        return MiniVendi(self.device, self.dtype)

    @torch.no_grad()
    def from_features(self, rows: Rows, prompts: Sequence[Prompt]) -> Rows:
        texts = list(dict.fromkeys(prompt.text for prompt in prompts))
        embedded = dict(zip(texts, self.embed_texts(texts).cpu().double().numpy(), strict=True))
        return np.vecdot(rows, np.array([embedded[prompt.text] for prompt in prompts]))[:, None]  # type: ignore[no-any-return]

    def preprocess(self, image: Image) -> Tensor:
        return 2 * centre_square(image, IMAGE_SIZE) - 1

    def preprocess_pixels(self, pixels: Tensor) -> Tensor:
        return 2 * centre_square_pixels(pixels, IMAGE_SIZE) - 1


class MiniFeatures(Metric):
    """The small CLIP's image embeddings, of length 1."""

    miniature = True

    @cached_property
    def clip(self) -> MiniClip:
        return MiniClip(self.device, self.dtype)

    def networks(self) -> list[str]:
        return [clip_checkpoint()]

    def identity(self) -> list[str]:
        return self.networks()

    def measure_batch(self, images: Sequence[Image], prompts: Sequence[Prompt]) -> Tensor:
        return self.clip.embed_images(self.clip.stack(images))


class MiniVendi(MiniFeatures, Diversity):
    name, label = "mini-vendi", "Vendi (small CLIP)"


class MiniFrechet(MiniFeatures, Frechet):
    name, label = "mini-frechet", "Fréchet (small CLIP)"
    unit, scale = "100 × squared distance", 100.0

    def default_reference_name(self) -> str:
        return f"{REFERENCE_SCENES} true scenes of each `shapes` prompt"

    def default_reference(self) -> Gaussian:
        return true_scenes(self.device, self.dtype)


@cache
def true_scenes(device: torch.device, dtype: torch.dtype) -> Gaussian:
    """As COCO's photographs are to its captions."""
    rng = random.Random("reference")
    requests = [r for p in shapes_prompts("report") if (r := parse(p.text))] * REFERENCE_SCENES
    scenes = (PIL.Image.fromarray(render(random_scene(request, rng))) for request in requests)
    return MiniFrechet(device, dtype).fit(scenes, len(requests))
