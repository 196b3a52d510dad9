"""What the families with a UNet share."""

from abc import abstractmethod
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from oracle_repro.models import controlnet
from oracle_repro.models.base import Conditioning, Model
from oracle_repro.models.keywords import Sampling
from oracle_repro.models.savings import remembering
from oracle_repro.models.taps import Layer, tap_of
from oracle_repro.models.text import Text


class UNet(Model):
    denoiser_name = "unet"
    follows = controlnet.KEYWORDS | {"prompt_embeds", "negative_prompt_embeds", "clip_skip"}
    follows |= {"cross_attention_kwargs"}

    @abstractmethod
    def encode_text(
        self, prompts: list[str], sampling: Sampling, guided: bool
    ) -> list[Conditioning]: ...

    def added_conditions(self, text: Conditioning) -> dict[str, Tensor] | None:
        return None

    @property
    def control(self) -> Any:
        return getattr(self.pipe, "controlnet", None)

    @property
    def networks(self) -> list[Any]:
        return [network for network in (self.denoiser, self.control) if network is not None]

    def defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        return super().defaults(given) | (controlnet.size_of(self, given) if self.control else {})

    def checked(self, sampling: Sampling, prompts: int, copies: int) -> Sampling:
        return controlnet.in_one_form(self, sampling) if self.control else sampling

    def guidance(self, sampling: Sampling) -> float:
        # A UNet distilled with guidance takes the scale as an input instead.
        return 1.0 if self.denoiser.config.time_cond_proj_dim else super().guidance(sampling)

    def encode(self, prompts: list[str], sampling: Sampling, guided: bool) -> list[Conditioning]:
        texts = self.encode_text(prompts, sampling, guided)
        return controlnet.with_images(self, texts, sampling) if self.control else texts

    def denoise(
        self, x: Tensor, timestep: Tensor, text: Conditioning, sampling: Sampling
    ) -> Tensor:
        given = {
            "encoder_hidden_states": text["states"],
            "added_cond_kwargs": self.added_conditions(text),
        }
        if self.control:
            given |= controlnet.residuals(self, x, timestep, text, sampling, given)
        if width := self.denoiser.config.time_cond_proj_dim:
            scale = torch.full((len(x),), sampling.guidance_scale - 1)
            given["timestep_cond"] = self.pipe.get_guidance_scale_embedding(scale, width).to(x)
        output: Tensor = self.denoiser(x, timestep, **given, **sampling.attention).sample
        return output

    def text(self, sampling: Sampling) -> Text:
        return Text.of(self.view, self.encoder_names)

    def layers(self) -> list[Layer]:
        unet = self.denoiser
        strides = [self.pipe.vae_scale_factor * 2**level for level in range(len(unet.down_blocks))]
        blocks = [
            *((f"down {i}", block, strides[i]) for i, block in enumerate(unet.down_blocks)),
            ("mid", unet.mid_block, strides[-1]),
            *((f"up {i}", block, strides[-1 - i]) for i, block in enumerate(unet.up_blocks)),
        ]
        return [
            Layer(tap_of(layer.attn2), tap_of(layer.attn1), stride, name)
            for name, block, stride in blocks
            if getattr(block, "has_cross_attention", False)
            for stack in block.attentions
            for layer in stack.transformer_blocks
        ]

    @cached_property
    def text_projections(self) -> list[nn.Module]:
        layers = [m for m in self.denoiser.modules() if getattr(m, "is_cross_attention", False)]
        return [projection for layer in layers for projection in (layer.to_k, layer.to_v)]

    def savings(self, known: dict[nn.Module, Tensor]) -> AbstractContextManager[None]:
        return remembering(self.text_projections, known)
