"""FLUX.1 dev and schnell: a transformer with joint attention over T5's text and packed patches."""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from oracle_repro.errors import PromptWarning, warn
from oracle_repro.models.base import LARGEST_SIDE, Conditioning, Model
from oracle_repro.models.keywords import Sampling
from oracle_repro.models.savings import within_memory
from oracle_repro.models.schedulers import flow_shift
from oracle_repro.models.taps import Derived, Layer, Tap
from oracle_repro.models.text import T5, Text
from oracle_repro.models.traits import Traits

DEV = Traits("flux", num_inference_steps=28, guidance_scale=3.5, embeds_guidance=True)
SCHNELL = Traits("flux", num_inference_steps=4, guidance_scale=0.0, embeds_guidance=True)

OF_EACH_BRANCH = ("prompt_2", "prompt_embeds", "pooled_prompt_embeds")


def text_part(x: Tensor, text: Tensor) -> Tensor:
    """By head. The text comes first, and all of it is at position 0, which RoPE does not turn."""
    return x[:, : text.shape[1]].transpose(1, 2)


def image_part(x: Tensor, text: Tensor, rope: tuple[Tensor, Tensor]) -> Tensor:
    """By head, and turned as RoPE turns it after the layer that is tapped."""
    from diffusers.models.embeddings import apply_rotary_emb

    cos, sin = (table[text.shape[1] :] for table in rope)
    x = x[:, -len(cos) :].to(torch.promote_types(x.dtype, torch.float32))
    turned: Tensor = apply_rotary_emb(x, (cos, sin), sequence_dim=1)
    return turned.transpose(1, 2)


class Flux(Model):
    pipeline_class, denoiser_name = "FluxPipeline", "transformer"
    encoder_names = ("text_encoder", "text_encoder_2")
    follows = frozenset({sign + x for sign in ("", "negative_") for x in OF_EACH_BRANCH})
    follows |= {"true_cfg_scale", "max_sequence_length", "joint_attention_kwargs"}
    guided_by = "a negative_prompt and a true_cfg_scale above 1"
    half_precision = torch.bfloat16
    output_kind, first_word, seeds_sampler = "flow", 0, False

    def guess(self) -> Traits:
        return DEV if self.denoiser.config.guidance_embeds else SCHNELL

    def side_limits(self) -> tuple[int, int]:
        return 2 * self.pipe.vae_scale_factor, LARGEST_SIDE

    def latent_shape(self, sampling: Sampling) -> tuple[int, ...]:
        channels, *sides = super().latent_shape(sampling)
        return channels // 4, *sides

    def pack(self, x: Tensor) -> Tensor:
        return functional.pixel_unshuffle(x, 2).flatten(2).mT.contiguous()

    def unpack(self, x: Tensor, sampling: Sampling) -> Tensor:
        rows = sampling.height // self.side_limits()[0]
        return functional.pixel_shuffle(torch.unflatten(x.mT, 2, (rows, -1)), 2)

    def guidance(self, sampling: Sampling) -> float:
        # `guidance_scale` is an input of the network. Only "true" guidance has a second branch.
        has_negative = sampling.negative_prompt is not None or sampling.others.keys() >= {
            "negative_prompt_embeds",
            "negative_pooled_prompt_embeds",
        }
        return float(max(1, sampling.get("true_cfg_scale", 1))) if has_negative else 1.0

    def checked(self, sampling: Sampling, prompts: int, copies: int) -> Sampling:
        if any(sampling.negative_prompt or ()) and self.guidance(sampling) <= 1:
            warn("FLUX ignores a negative prompt unless true_cfg_scale is above 1.", PromptWarning)
        return sampling

    def with_guidance(self, sampling: Sampling, scale: float) -> Sampling:
        name = "true_cfg_scale" if self.guidance(sampling) > 1 else "guidance_scale"
        return sampling.changed(**{name: scale})

    def scheduler_for(self, sampling: Sampling, **options: Any) -> Any:
        patches = sampling.height * sampling.width // self.side_limits()[0] ** 2
        steps, scheduler = sampling.num_inference_steps, self.pipe.scheduler
        sigmas = sampling.get("sigmas", np.linspace(1, 1 / steps, steps))
        sampling = sampling.changed(
            sigmas=None if scheduler.config.get("use_flow_sigmas") else sigmas
        )
        return super().scheduler_for(sampling, mu=flow_shift(scheduler, patches, 1.15), **options)

    def encode(self, prompts: list[str], sampling: Sampling, guided: bool) -> list[Conditioning]:
        calls = [(prompts, sampling)]
        if guided:
            usual = {k: v for k, v in sampling if k not in OF_EACH_BRANCH}
            own = {x: sampling.get(f"negative_{x}") for x in OF_EACH_BRANCH}
            negative = Sampling(**usual, **{k: v for k, v in own.items() if v is not None})
            calls.insert(
                0, (self.negatives(sampling, len(prompts)) or [""] * len(prompts), negative)
            )
        encoded = (self.encode_prompt(*call, guided=False) for call in calls)
        return [{"states": states, "pooled": pooled} for states, pooled, _ in encoded]

    def denoise(
        self, x: Tensor, timestep: Tensor, text: Conditioning, sampling: Sampling
    ) -> Tensor:
        places = (torch.arange(side // 2, device=x.device) for side in (2, *x.shape[2:]))
        guidance = torch.full((len(x),), sampling.guidance_scale, device=x.device)
        output: Tensor = self.denoiser(
            hidden_states=self.pack(x),
            timestep=timestep.expand(len(x)).to(x.dtype) / 1000,
            guidance=guidance if self.denoiser.config.guidance_embeds else None,
            pooled_projections=text["pooled"],
            encoder_hidden_states=text["states"],
            txt_ids=x.new_zeros(text["states"].shape[1], 3),
            img_ids=torch.cartesian_prod(*places).to(x.dtype),  # 0, the row and the column
            **sampling.attention,
        ).sample
        return self.unpack(output, sampling)

    def text(self, sampling: Sampling) -> Text:
        view, length = self.view, self.keyword(sampling, "max_sequence_length")
        # Its CLIP gives only a pooled vector, to which nothing attends.
        return Text([T5(view, view.tokenizer_2, view.text_encoder_2, length, "prompt_2")])

    def layers(self) -> list[Layer]:
        network = self.denoiser
        blocks = *network.transformer_blocks, *network.single_transformer_blocks
        return [self.layer(block.attn) for block in blocks]

    def layer(self, attn: Any) -> Layer:
        text, rope = self.denoiser.context_embedder, self.denoiser.pos_embed
        query, keys = (Derived(image_part, (x, text, rope)) for x in (attn.norm_q, attn.norm_k))
        # In a single-stream block, the text and the image share their layers.
        words = Derived(text_part, (getattr(attn, "norm_added_k", attn.norm_k), text))
        tap = partial(Tap, query, heads=attn.heads, scale=attn.head_dim**-0.5)
        return Layer(tap((words,)), tap((keys,)), self.side_limits()[0], is_joint=True)

    def savings(self, known: dict[nn.Module, Tensor]) -> AbstractContextManager[None]:
        return within_memory(self.denoiser, self.has_room)
