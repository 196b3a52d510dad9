"""`mini-sdxl`: SDXL's pipeline, block layout, scheduler and padding, around a narrow UNet."""

import random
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
from oracle_repro.miniature.training.data import EMPTY, draw_examples, pixels
from oracle_repro.miniature.training.loop import Recipe, fit
from oracle_repro.miniature.training.tokenizer import END, build_tokenizer

RECIPE = Recipe(steps=6000, batch_size=32, learning_rate=3e-3)

EXAMPLES_PER_STEP = 8  # the pool is encoded once, and each example is then seen about four times
TEXT_DROPOUT = 0.1
# Guidance pushes away from the unconditional scenes. Were they all as crowded as the captioned
# ones, it would erase a lone shape, so this share of them is empty.
EMPTY_SHARE = 0.4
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
def encode(vae: AutoencoderKL, images: Tensor) -> Tensor:
    latents: Tensor = vae.encode(images).latent_dist.mean * vae.config.scaling_factor
    return latents


@torch.no_grad()
def encode_pool(
    pipe: StableDiffusionXLPipeline, count: int, rng: random.Random
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Latent, text states and pooled text of `count` examples."""
    pool: list[tuple[Tensor, Tensor, Tensor]] = []
    texts: dict[str, tuple[Tensor, Tensor]] = {}
    while len(pool) < count:
        examples = draw_examples(64, rng)
        if new := sorted({example.text for example in examples} - texts.keys()):
            states, _, pooled, _ = pipe.encode_prompt(new, do_classifier_free_guidance=False)
            texts |= dict(zip(new, zip(states, pooled, strict=True), strict=True))
        latents = encode(pipe.vae, pixels(examples))
        pool += [(z, *texts[e.text]) for z, e in zip(latents, examples, strict=True)]
    return pool


def train(
    recipe: Recipe,
    checkpoint: Path,
    vae: AutoencoderKL,
    clip: CLIPModel,
    narrow: CLIPTextModelWithProjection,
) -> StableDiffusionXLPipeline:
    torch.manual_seed(recipe.seed)
    pipe = assemble(vae, clip, narrow)
    unet = pipe.unet.to(memory_format=torch.channels_last)
    n = recipe.batch_size
    pool = encode_pool(pipe, max(n, EXAMPLES_PER_STEP * recipe.steps), random.Random(recipe.seed))
    empty = encode(pipe.vae, pixels([EMPTY]))
    time_ids = torch.tensor([IMAGE_SIZE, IMAGE_SIZE, 0.0, 0, IMAGE_SIZE, IMAGE_SIZE]).repeat(n, 1)

    def loss(rng: random.Random) -> Tensor:
        clean, states, pooled = (
            torch.stack(part) for part in zip(*rng.sample(pool, n), strict=True)
        )
        # SDXL's unconditional text is all zeros.
        has_text = torch.rand(n, 1) > TEXT_DROPOUT
        clean = clean.where((has_text | (torch.rand(n, 1) > EMPTY_SHARE))[..., None, None], empty)
        states = states * has_text[..., None]
        pooled = pooled * has_text * (torch.rand(n, 1) > POOLED_DROPOUT)
        # One timestep from each of n strata, crowded towards high noise, where layout is decided.
        timesteps = (999.99 * ((torch.arange(n) + torch.rand(n)) / n) ** 0.6).long()
        signal = pipe.scheduler.alphas_cumprod[timesteps].view(n, 1, 1, 1)
        noise = torch.randn_like(clean)
        noisy = signal.sqrt() * clean + (1 - signal).sqrt() * noise
        velocity = signal.sqrt() * noise - (1 - signal).sqrt() * clean
        added = {"text_embeds": pooled, "time_ids": time_ids}
        predicted = unet(noisy, timesteps, states, added_cond_kwargs=added).sample
        return functional.mse_loss(predicted, velocity)

    fit(unet, loss, recipe, checkpoint)
    return pipe
