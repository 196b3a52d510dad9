"""Human Preference Score v2 (Wu et al. 2023), from its official checkpoints."""

from PIL.Image import Image
from torch import Tensor
from torch.nn import functional

from oracle_repro.metrics.checkpoints import State
from oracle_repro.metrics.clip import OpenClip
from oracle_repro.metrics.pixels import CLIP_SIDE, bicubic, normalise, to_tensor


def letterbox(pixels: Tensor) -> Tensor:
    """Fit the longer edge to the network and pad with black. Unlike CLIP, HPS crops nothing."""
    factor = CLIP_SIDE / max(pixels.shape[2:])
    height, width = (round(length * factor) for length in pixels.shape[2:])
    right, below = CLIP_SIDE - width, CLIP_SIDE - height
    margins = (right // 2, right - right // 2, below // 2, below - below // 2)
    return functional.pad(bicubic(pixels, width, height), margins)


class Hps(OpenClip):
    """The version whose published figures fit the paper's."""

    name, label = "hpsv2", "HPSv2"
    unit, scale = "100 × cosine", 100.0
    sources = ("hps-v2.0",)
    architecture = "ViT-H-14"

    def select(self, state: State) -> State:
        return dict(state["state_dict"])

    def preprocess(self, image: Image) -> Tensor:
        return self.preprocess_pixels(to_tensor(image)[None])[0]

    def preprocess_pixels(self, pixels: Tensor) -> Tensor:
        return normalise(letterbox(pixels))


class Hps21(Hps):
    name, label = "hpsv2.1", "HPSv2.1"
    sources = ("hps-v2.1",)
