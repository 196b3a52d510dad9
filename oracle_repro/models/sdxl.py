"""SDXL and SDXL-Turbo: a UNet with cross-attention to two CLIPs."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from oracle_repro.errors import InputError, check_integer
from oracle_repro.models.base import Conditioning, branches
from oracle_repro.models.keywords import Sampling
from oracle_repro.models.traits import Traits
from oracle_repro.models.unet import UNet

BASE = Traits("sdxl", num_inference_steps=50, guidance_scale=7.5)
TURBO = Traits("sdxl", num_inference_steps=1, guidance_scale=0.0)

SIZES = ("original_size", "crops_coords_top_left", "target_size")
OF_EACH_BRANCH = ("prompt_2", "pooled_prompt_embeds", *SIZES)


def has_negative_sizes(sampling: Sampling) -> bool:
    return {"negative_original_size", "negative_target_size"} <= sampling.others.keys()


def sizes(sampling: Sampling, prefix: str) -> list[int]:
    """The six numbers that tell the UNet how its image was resized and cropped."""
    size = sampling.height, sampling.width
    pairs = zip(SIZES, (size, (0, 0), size), strict=True)
    return [number for name, usual in pairs for number in sampling.get(prefix + name, usual)]


class SDXL(UNet):
    pipeline_class = "StableDiffusionXLPipeline"
    variants = tuple(
        f"StableDiffusionXL{x}Pipeline" for x in ("ControlNet", "PAG", "ControlNetPAG")
    )
    encoder_names = ("text_encoder", "text_encoder_2")
    follows = UNet.follows | {sign + x for sign in ("", "negative_") for x in OF_EACH_BRANCH}
    shares_negatives = widens_vae = True
    # Otherwise the pixels would depend on whether a watermarking package happens to be installed.
    load_options: ClassVar[dict[str, Any]] = {"add_watermarker": False}

    def guess(self) -> Traits:
        # Turbo has SDXL's class. Users swap schedulers, so the UNet's size must agree as well.
        # For a UNet that is smaller than either, only Turbo's own kind of scheduler tells.
        scheduler, size = self.pipe.scheduler, self.denoiser.config.sample_size
        fits = size == 64 or (size < 64 and "Ancestral" in type(scheduler).__name__)
        return TURBO if fits and scheduler.config.get("timestep_spacing") == "trailing" else BASE

    def checked(self, sampling: Sampling, prompts: int, copies: int) -> Sampling:
        for name, pair in sampling.others.items():
            if name.endswith(SIZES):
                if not isinstance(pair, tuple) or len(pair) != 2:
                    raise InputError(f"{name} must be a tuple of two numbers, not {pair!r}.")
                for number in pair:
                    check_integer(f"Each number of {name}", number, 0, 65_504)  # float16's last
        if prompts * copies > 1 and has_negative_sizes(sampling) and self.guidance(sampling) > 1:
            raise InputError(
                "In a batch, diffusers gives the negative sizes to every second image, not to the "
                "negative branch; prepare and draw one image at a time."
            )
        return super().checked(sampling, prompts, copies)

    def encode_text(
        self, prompts: list[str], sampling: Sampling, guided: bool
    ) -> list[Conditioning]:
        texts = branches(self.encode_prompt(prompts, sampling, guided), guided)
        prefixes = ["negative_" * has_negative_sizes(sampling), ""][-len(texts) :]
        for text, prefix in zip(texts, prefixes, strict=True):
            text["sizes"] = torch.tensor([sizes(sampling, prefix)] * len(prompts)).to(self.device)
        return texts

    def added_conditions(self, text: Conditioning) -> dict[str, Tensor]:
        return {"text_embeds": text["pooled"], "time_ids": text["sizes"]}
