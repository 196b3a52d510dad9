"""SDXL and SDXL-Turbo: a UNet with cross-attention to two CLIPs."""

import copy
from typing import Any, ClassVar

import torch
from torch import Tensor

from oracle_repro.backbones.base import (
    LARGEST_SIDE,
    Backbone,
    Conditioning,
    Defaults,
    Sampling,
    branches,
)
from oracle_repro.backbones.taps import Tap
from oracle_repro.errors import UnsupportedPipelineError
from oracle_repro.method.settings import Reading

BASE = Defaults(
    num_inference_steps=50, guidance_scale=7.5, eta=0.005, steps=10, single_step_eta=0.05
)
TURBO = Defaults(
    num_inference_steps=1, guidance_scale=0.0, eta=0.005, steps=10, single_step_eta=0.05
)


class SDXL(Backbone):
    pipeline_class = "StableDiffusionXLPipeline"
    denoiser_name = "unet"
    half_precision = torch.float16
    # Otherwise the pixels would depend on whether a watermarking package happens to be installed.
    load_options: ClassVar[dict[str, Any]] = {"add_watermarker": False}

    def __init__(self, pipe: Any) -> None:
        super().__init__(pipe)
        if self.denoiser.config.encoder_hid_dim_type == "ip_image_proj":
            raise UnsupportedPipelineError(
                "Oracle Noise takes no image prompt; call unload_ip_adapter() first."
            )

    def defaults(self) -> Defaults:
        # Turbo has SDXL's class. Users swap schedulers, so the UNet's size must agree as well.
        trailing = self.pipe.scheduler.config.get("timestep_spacing") == "trailing"
        return TURBO if trailing and self.denoiser.config.sample_size == 64 else BASE

    def side_limits(self) -> tuple[int, int]:
        return max(8, self.pipe.vae_scale_factor), LARGEST_SIDE

    def guides(self, guidance_scale: float) -> bool:
        # A UNet distilled with guidance takes the scale as an input instead.
        return super().guides(guidance_scale) and self.denoiser.config.time_cond_proj_dim is None

    def first_step(self, sampling: Sampling) -> tuple[Tensor, float]:
        scheduler = copy.deepcopy(self.pipe.scheduler)
        scheduler.set_timesteps(sampling.num_inference_steps)  # this changes init_noise_sigma
        if hasattr(scheduler, "set_begin_index"):
            scheduler.set_begin_index(0)
        timestep = scheduler.timesteps[0]
        start = torch.ones(1, dtype=torch.float64) * scheduler.init_noise_sigma
        return timestep, scheduler.scale_model_input(start, timestep).item()

    def encode(
        self, prompts: list[str], negatives: list[str] | None, guided: bool
    ) -> list[Conditioning]:
        return branches(
            self.pipe.encode_prompt(
                prompts, negative_prompt=negatives, do_classifier_free_guidance=guided
            )
        )

    def denoise(self, x: Tensor, timestep: Tensor, text: Conditioning, sampling: Sampling) -> None:
        size = [sampling.height, sampling.width]
        time_ids = x.new_tensor([*size, 0, 0, *size]).repeat(len(x), 1)
        guidance = None
        if width := self.denoiser.config.time_cond_proj_dim:
            scale = torch.full((len(x),), sampling.guidance_scale - 1)
            guidance = self.pipe.get_guidance_scale_embedding(scale, embedding_dim=width).to(x)
        self.denoiser(
            x,
            timestep,
            encoder_hidden_states=text["states"],
            timestep_cond=guidance,
            added_cond_kwargs={"text_embeds": text["pooled"], "time_ids": time_ids},
        )

    def taps(self, reading: Reading) -> list[Tap]:
        unet = self.denoiser
        # §5.1 names the first down block, which has no attention; the second is the nearest.
        blocks = [*unet.down_blocks[1:2], unet.mid_block, unet.up_blocks[reading.up_block]]
        if len(blocks) < 3 or not all(getattr(b, "has_cross_attention", False) for b in blocks):
            raise UnsupportedPipelineError(
                "This UNet lacks SDXL's cross-attention in its second down block, "
                f"its middle block or up block {reading.up_block}."
            )
        taps = []
        for block in blocks:
            attn = block.attentions[0].transformer_blocks[0].attn2
            heads, scale = attn.heads, attn.scale
            if not reading.split_heads:
                heads, scale = 1, attn.inner_dim**-0.5
            linear = not any("bias" in name for name, _ in attn.to_k.named_parameters())
            taps.append(Tap(attn.to_q, (attn.to_k,), heads, scale, zero_text_gives_zero=linear))
        return taps
