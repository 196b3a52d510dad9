"""SD3 and SD3.5: a transformer with joint attention over the image, two CLIPs and T5."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from oracle_repro.models.base import LARGEST_SIDE, Conditioning, Model, branches
from oracle_repro.models.keywords import Sampling
from oracle_repro.models.pag import pag_scale
from oracle_repro.models.savings import within_memory
from oracle_repro.models.schedulers import flow_shift
from oracle_repro.models.taps import Layer, Tap
from oracle_repro.models.text import Text
from oracle_repro.models.traits import Traits

MEDIUM = Traits("sd3", num_inference_steps=28, guidance_scale=4.5)

OF_EACH_BRANCH = ("prompt_2", "prompt_3", "prompt_embeds", "pooled_prompt_embeds")


class SD3(Model):
    pipeline_class, denoiser_name = "StableDiffusion3Pipeline", "transformer"
    encoder_names = ("text_encoder", "text_encoder_2")
    variants = ("StableDiffusion3PAGPipeline",)
    follows = frozenset({sign + x for sign in ("", "negative_") for x in OF_EACH_BRANCH})
    follows |= {"clip_skip", "max_sequence_length", "joint_attention_kwargs", "mu"}
    half_precision = torch.bfloat16
    output_kind, shares_negatives, seeds_sampler = "flow", True, False

    def guess(self) -> Traits:
        return MEDIUM

    def lacks(self, part: str, sampling: Sampling) -> str | None:
        if part == "denoise" and self.denoiser.config.qk_norm and pag_scale(self, sampling):
            return (
                "diffusers' PAG drops SD3.5's QK normalisation from every branch, so the pipeline "
                "samples with another network than this method calls; use a search, such as redraw"
            )
        return super().lacks(part, sampling)

    def side_limits(self) -> tuple[int, int]:
        config = self.denoiser.config
        patch = self.pipe.vae_scale_factor * config.patch_size
        return patch, min(patch * (config.pos_embed_max_size or LARGEST_SIDE), LARGEST_SIDE)

    def scheduler_for(self, sampling: Sampling, **options: Any) -> Any:
        if "mu" in sampling.others:
            options["mu"] = sampling.get("mu")
        elif (scheduler := self.pipe.scheduler).config.get("use_dynamic_shifting"):
            patches = sampling.height * sampling.width // self.side_limits()[0] ** 2
            options["mu"] = flow_shift(scheduler, patches, 1.16)
        return super().scheduler_for(sampling, **options)

    def encode(self, prompts: list[str], sampling: Sampling, guided: bool) -> list[Conditioning]:
        return branches(self.encode_prompt(prompts, sampling, guided), guided)

    def denoise(
        self, x: Tensor, timestep: Tensor, text: Conditioning, sampling: Sampling
    ) -> Tensor:
        output: Tensor = self.denoiser(
            hidden_states=x,
            timestep=timestep.expand(len(x)),
            encoder_hidden_states=text["states"],
            pooled_projections=text["pooled"],
            **sampling.attention,
        ).sample
        return output

    def text(self, sampling: Sampling) -> Text:
        # Without T5, the pipeline fills its positions with zeros.
        t5 = self.view.tokenizer_3 if self.pipe.text_encoder_3 is not None else None
        return Text.of(
            self.view, self.encoder_names, self.keyword(sampling, "max_sequence_length"), t5
        )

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
