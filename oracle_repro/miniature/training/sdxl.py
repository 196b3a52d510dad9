"""`mini-sdxl`: SDXL's pipeline, block layout, scheduler and padding, around a narrow UNet."""

import random
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from diffusers import (
    AutoencoderKL,
    EulerDiscreteScheduler,
    StableDiffusionXLPipeline,
    UNet2DConditionModel,
)
from torch import Tensor
from torch.nn import functional
from transformers import CLIPModel, CLIPTextModel, CLIPTextModelWithProjection

from oracle_repro.miniature.scenes import CELL, IMAGE_SIZE
from oracle_repro.miniature.tokenizer import END, build_tokenizer
from oracle_repro.miniature.training.data import EMPTY, Reading, faithful
from oracle_repro.miniature.training.latents import (
    draw_batch,
    drop_texts,
    encode,
    encode_pool,
    stratified,
)
from oracle_repro.miniature.training.loop import Recipe, fit

RECIPE = Recipe(steps=6000, batch_size=32, learning_rate=3e-3)

# Without its pooled summary the UNet has to read the words, through the attention under study.
POOLED_DROPOUT = 0.5


def build_unet(text_width: int, pooled_width: int) -> UNet2DConditionModel:
    return UNet2DConditionModel(
        sample_size=IMAGE_SIZE // CELL,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        block_out_channels=(32, 48, 64),
        layers_per_block=1,
        attention_head_dim=(2, 3, 4),  # as in SDXL's configuration, these are numbers of heads
        norm_num_groups=8,
        cross_attention_dim=text_width,
        use_linear_projection=True,
        addition_embed_type="text_time",
        addition_time_embed_dim=8,
        projection_class_embeddings_input_dim=pooled_width + 6 * 8,
    )


def assemble(
    vae: AutoencoderKL, clip: CLIPModel, narrow: CLIPTextModelWithProjection
) -> StableDiffusionXLPipeline:
    """A pipeline of the trained parts and a new UNet. SDXL's first encoder has no projection."""
    first = CLIPTextModel(narrow.config)
    first.load_state_dict(narrow.text_model.state_dict())
    second = CLIPTextModelWithProjection(clip.config.text_config)
    second.text_model, second.text_projection = clip.text_model, clip.text_projection
    scheduler = EulerDiscreteScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        timestep_spacing="leading",
        steps_offset=1,
        prediction_type="v_prediction",  # a small network cannot predict ε well at high noise
    )
    text_width = first.config.hidden_size + second.config.hidden_size
    return StableDiffusionXLPipeline(
        vae=vae,
        text_encoder=first.eval(),
        text_encoder_2=second.eval(),
        tokenizer=build_tokenizer(END),
        tokenizer_2=build_tokenizer("!"),
        unet=build_unet(text_width, second.config.projection_dim),
        scheduler=scheduler,
        add_watermarker=False,
    )


@torch.no_grad()
def encode_texts(pipe: StableDiffusionXLPipeline, texts: list[str]) -> tuple[Tensor, Tensor]:
    states, _, pooled, _ = pipe.encode_prompt(texts, do_classifier_free_guidance=False)
    return states, pooled


def velocity(
    unet: UNet2DConditionModel, noisy: Tensor, timesteps: Tensor, states: Tensor, pooled: Tensor
) -> Tensor:
    time_ids = torch.tensor([IMAGE_SIZE, IMAGE_SIZE, 0.0, 0, IMAGE_SIZE, IMAGE_SIZE])
    added = {"text_embeds": pooled, "time_ids": time_ids.repeat(len(noisy), 1)}
    predicted: Tensor = unet(noisy, timesteps, states, added_cond_kwargs=added).sample
    return predicted


def diffuse(clean: Tensor, signal: Tensor) -> tuple[Tensor, Tensor]:
    """The latents with fresh noise, at cumulative alphas `signal`; and their true velocity."""
    signal, noise = signal.view(-1, 1, 1, 1), torch.randn_like(clean)
    noisy = signal.sqrt() * clean + (1 - signal).sqrt() * noise
    return noisy, signal.sqrt() * noise - (1 - signal).sqrt() * clean


def denoising_loss(
    pipe: StableDiffusionXLPipeline, recipe: Recipe, read: Reading = faithful
) -> Callable[[random.Random], Tensor]:
    unet = pipe.unet.to(memory_format=torch.channels_last)
    n = recipe.batch_size
    pool = encode_pool(partial(encode, pipe.vae), partial(encode_texts, pipe), recipe, read)
    empty = encode(pipe.vae, [EMPTY])

    def loss(rng: random.Random) -> Tensor:
        clean, states, pooled = draw_batch(pool, n, rng)
        has_text, clean = drop_texts(clean, empty)
        states = states * has_text[..., None]  # SDXL's unconditional text is all zeros
        pooled = pooled * has_text * (torch.rand(n, 1) > POOLED_DROPOUT)
        # Crowded towards high noise, where layout is decided.
        timesteps = (999.99 * stratified(n) ** 0.6).long()
        noisy, target = diffuse(clean, pipe.scheduler.alphas_cumprod[timesteps])
        return functional.mse_loss(velocity(unet, noisy, timesteps, states, pooled), target)

    return loss


def train(
    recipe: Recipe,
    checkpoint: Path,
    vae: AutoencoderKL,
    clip: CLIPModel,
    narrow: CLIPTextModelWithProjection,
) -> StableDiffusionXLPipeline:
    torch.manual_seed(recipe.seed)
    pipe = assemble(vae, clip, narrow)
    fit(pipe.unet, denoising_loss(pipe, recipe), recipe, checkpoint)
    return pipe
