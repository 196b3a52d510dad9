"""SD3 and SD3.5: a transformer with joint attention over the image, two CLIPs and T5."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from oracle_repro.models.base import LARGEST_SIDE, Conditioning, Model, branches
from oracle_repro.models.savings import within_memory
from oracle_repro.models.taps import Layer, Tap
from oracle_repro.models.text import Text
from oracle_repro.models.traits import Sampling, Traits

MEDIUM = Traits("sd3", num_inference_steps=28, guidance_scale=4.5)

T5_POSITIONS = 256  # the pipeline's default; without T5 it fills them with zeros


class SD3(Model):
    pipeline_class, denoiser_name = "StableDiffusion3Pipeline", "transformer"
    encoder_names = ("text_encoder", "text_encoder_2")
    half_precision = torch.bfloat16
    output_kind = "flow"

    def guess(self) -> Traits:
        return MEDIUM

    def side_limits(self) -> tuple[int, int]:
        config = self.denoiser.config
        patch = self.pipe.vae_scale_factor * config.patch_size
        return patch, patch * (config.pos_embed_max_size or LARGEST_SIDE)

    def scheduler_for(self, sampling: Sampling, **options: Any) -> Any:
        if (config := self.pipe.scheduler.config).get("use_dynamic_shifting"):
            from diffusers.pipelines.stable_diffusion_3 import pipeline_stable_diffusion_3 as stock

            patches = sampling.height * sampling.width // self.side_limits()[0] ** 2
            sizes = config.get("base_image_seq_len", 256), config.get("max_image_seq_len", 4096)
            shifts = config.get("base_shift", 0.5), config.get("max_shift", 1.16)
            options["mu"] = stock.calculate_shift(patches, *sizes, *shifts)
        return super().scheduler_for(sampling, **options)

    def encode(
        self, prompts: list[str], negatives: list[str] | None, guided: bool
    ) -> list[Conditioning]:
        return branches(
            self.view.encode_prompt(
                prompts,
                prompt_2=None,
                prompt_3=None,
                negative_prompt=negatives,
                do_classifier_free_guidance=guided,
                max_sequence_length=T5_POSITIONS,
            )
        )

    def denoise(
        self, x: Tensor, timestep: Tensor, text: Conditioning, sampling: Sampling
    ) -> Tensor:
        output: Tensor = self.denoiser(
            hidden_states=x,
            timestep=timestep.expand(len(x)),
            encoder_hidden_states=text["states"],
            pooled_projections=text["pooled"],
        ).sample
        return output

    @property
    def text(self) -> Text:
        t5 = self.view.tokenizer_3 if self.pipe.text_encoder_3 is not None else None
        return Text.of(self.view, self.encoder_names, T5_POSITIONS, t5)

    def layers(self) -> list[Layer]:
        # `attn2`, where there is one, never sees the text.
        return [self.layer(block.attn) for block in self.denoiser.transformer_blocks]

    def layer(self, attn: Any) -> Layer:
        def joint(query: nn.Module, *keys: nn.Module, raw: Layer | None = None) -> Layer:
            to_text, to_image = (Tap(query, (each,), attn.heads, attn.scale) for each in keys)
            return Layer(to_text, to_image, self.side_limits()[0], is_joint=True, unnormalised=raw)

        raw = joint(attn.to_q, attn.add_k_proj, attn.to_k)
        if attn.norm_q is None:
            return raw
        return joint(attn.norm_q, attn.norm_added_k, attn.norm_k, raw=raw)

    def savings(self, known: dict[nn.Module, Tensor]) -> AbstractContextManager[None]:
        # The text mixes with the image from the first block on, so little could be remembered.
        return within_memory(self.denoiser, self.has_room)

    def has_room(self, device: torch.device, needed: int) -> bool:
        fits = self.free_bytes(device) > needed
        self.recomputed |= not fits
        return fits
