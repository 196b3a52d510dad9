"""SDXL and SDXL-Turbo: a UNet with cross-attention to two CLIPs."""

from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from oracle_repro.errors import UnsupportedPipelineError
from oracle_repro.models.base import Conditioning, Model, branches
from oracle_repro.models.savings import remembering
from oracle_repro.models.taps import Layer, Tap
from oracle_repro.models.text import Text
from oracle_repro.models.traits import Sampling, Traits

BASE = Traits("sdxl", num_inference_steps=50, guidance_scale=7.5)
TURBO = Traits("sdxl", num_inference_steps=1, guidance_scale=0.0)


def tap(attn: Any) -> Tap:
    linear = not any("bias" in name for name, _ in attn.to_k.named_parameters())
    return Tap(attn.to_q, (attn.to_k,), attn.heads, attn.scale, zero_text_gives_zero=linear)


class SDXL(Model):
    pipeline_class, denoiser_name = "StableDiffusionXLPipeline", "unet"
    encoder_names = ("text_encoder", "text_encoder_2")
    # Otherwise the pixels would depend on whether a watermarking package happens to be installed.
    load_options: ClassVar[dict[str, Any]] = {"add_watermarker": False}

    def __init__(self, pipe: Any) -> None:
        super().__init__(pipe)
        if self.denoiser.config.encoder_hid_dim_type == "ip_image_proj":
            raise UnsupportedPipelineError(
                "An image prompt is not supported; call unload_ip_adapter() first."
            )

    def guess(self) -> Traits:
        # Turbo has SDXL's class. Users swap schedulers, so the UNet's size must agree as well.
        # For a UNet that is smaller than either, only Turbo's own kind of scheduler tells.
        scheduler, size = self.pipe.scheduler, self.denoiser.config.sample_size
        fits = size == 64 or (size < 64 and "Ancestral" in type(scheduler).__name__)
        return TURBO if fits and scheduler.config.get("timestep_spacing") == "trailing" else BASE

    def guides(self, guidance_scale: float) -> bool:
        # A UNet distilled with guidance takes the scale as an input instead.
        return super().guides(guidance_scale) and self.denoiser.config.time_cond_proj_dim is None

    def encode(
        self, prompts: list[str], negatives: list[str] | None, guided: bool
    ) -> list[Conditioning]:
        return branches(
            self.view.encode_prompt(
                prompts, negative_prompt=negatives, do_classifier_free_guidance=guided
            )
        )

    def denoise(
        self, x: Tensor, timestep: Tensor, text: Conditioning, sampling: Sampling
    ) -> Tensor:
        size = [sampling.height, sampling.width]
        time_ids = x.new_tensor([*size, 0, 0, *size]).repeat(len(x), 1)
        guidance = None
        if width := self.denoiser.config.time_cond_proj_dim:
            scale = torch.full((len(x),), sampling.guidance_scale - 1)
            guidance = self.pipe.get_guidance_scale_embedding(scale, embedding_dim=width).to(x)
        output: Tensor = self.denoiser(
            x,
            timestep,
            encoder_hidden_states=text["states"],
            timestep_cond=guidance,
            added_cond_kwargs={"text_embeds": text["pooled"], "time_ids": time_ids},
        ).sample
        return output

    @property
    def text(self) -> Text:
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
            Layer(tap(layer.attn2), tap(layer.attn1), stride, name)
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
