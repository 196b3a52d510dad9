"""`mini-sd3`: SD3.5's pipeline, joint attention, three encoders and flow, at a small width."""

import math
import random
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import torch
from diffusers import (
    AutoencoderKL,
    FlowMatchEulerDiscreteScheduler,
    SD3Transformer2DModel,
    StableDiffusion3Pipeline,
)
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from transformers import CLIPTextModelWithProjection, T5EncoderModel

from oracle_repro.miniature.scenes import CELL, IMAGE_SIZE
from oracle_repro.miniature.tokenizer import END, build_t5_tokenizer, build_tokenizer
from oracle_repro.miniature.training.data import EMPTY, Example
from oracle_repro.miniature.training.latents import (
    draw_batch,
    drop_texts,
    encode,
    encode_pool,
    stratified,
)
from oracle_repro.miniature.training.loop import Recipe, fit
from oracle_repro.miniature.training.poses import ANSWERS, QUESTIONS, SIDE, poses
from oracle_repro.miniature.training.t5 import POSITIONS

RECIPE = Recipe(steps=10_000, batch_size=32, learning_rate=5e-3)

WIDTH = 64
POOLED_DROPOUT = 0.25  # so that it has to read the words too
POSE_WEIGHT, POSE_BLOCK = 0.05, 2
# Of the 333 text positions, over 300 are padding, which would take most of the time. Training keeps
# each encoder's first positions and a few drawn from the rest, which stand for all of the rest.
SPANS = (range(77), range(77, 77 + POSITIONS))
FIRST, DRAWN = 13, 3


def waves(places: Tensor) -> Tensor:
    """(count, 2) places as (count, 16) cosines and sines, whose product peaks at equal places."""
    angles = (places[..., None] * torch.arange(1, 5) * math.pi / 8).flatten(1)
    return torch.cat([angles.cos(), angles.sin()], dim=1)


def moving(offset: tuple[int, int]) -> Tensor:
    """The matrix that turns the waves of a place into those of the place at this offset."""
    cos, sin = (part.diag() for part in waves(torch.tensor([offset]))[0].chunk(2))
    return torch.cat([torch.cat([cos, -sin], dim=1), torch.cat([sin, cos], dim=1)])


@torch.no_grad()
def start_local(transformer: SD3Transformer2DModel, side: int) -> None:
    """Start each head looking at one neighbouring patch, as a convolution would.

    From the usual start, a transformer this small is slow to draw anything but blobs.
    """
    table = waves(torch.cartesian_prod(*[torch.arange(float(side))] * 2))
    width = table.shape[1]
    embedding = transformer.pos_embed
    embedding.pos_embed.zero_()[0, :, :width] = table
    embedding.proj.weight[:width], embedding.proj.bias[:width] = 0, 0
    offsets = cycle([(0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1), (-1, 1), (-1, -1)])
    for block in transformer.transformer_blocks:
        for attention in filter(None, (block.attn, block.attn2)):
            for head in range(attention.heads):
                rows = slice(head * width, (head + 1) * width)
                for layer, offset in [(attention.to_q, next(offsets)), (attention.to_k, (0, 0))]:
                    layer.weight[rows] *= 0.3
                    layer.weight[rows, :width] += 0.5 * moving(offset)
            # With gains of 1, no normalised key could stand out from 300 keys of padding.
            for name, gain in attention.named_parameters():
                if name.startswith("norm"):
                    gain.fill_(1.7)
    transformer.proj_out.weight.zero_()


def build_transformer(text_width: int, pooled_width: int) -> SD3Transformer2DModel:
    side = IMAGE_SIZE // CELL
    transformer = SD3Transformer2DModel(
        sample_size=side,
        in_channels=4,
        out_channels=4,
        num_layers=5,
        dual_attention_layers=(0, 1),
        num_attention_heads=4,
        attention_head_dim=16,
        caption_projection_dim=WIDTH,
        joint_attention_dim=text_width,
        pooled_projection_dim=pooled_width,
        pos_embed_max_size=side // 2,
        qk_norm="rms_norm",
    )
    start_local(transformer, side // 2)
    return transformer


def assemble(
    vae: AutoencoderKL,
    first: CLIPTextModelWithProjection,
    second: CLIPTextModelWithProjection,
    t5: T5EncoderModel,
) -> StableDiffusion3Pipeline:
    # This pipeline needs a shift. `from_config` would forget a scale that was set after building.
    scale = vae.config.scaling_factor
    shifted = AutoencoderKL.from_config(vae.config, scaling_factor=scale, shift_factor=0.0)
    shifted.load_state_dict(vae.state_dict())
    pooled_width = first.config.projection_dim + second.config.projection_dim
    return StableDiffusion3Pipeline(
        transformer=build_transformer(t5.config.d_model, pooled_width),
        scheduler=FlowMatchEulerDiscreteScheduler(shift=3.0),
        vae=shifted.eval(),
        text_encoder=first,
        text_encoder_2=second,
        text_encoder_3=t5,
        tokenizer=build_tokenizer(END),
        tokenizer_2=build_tokenizer("!"),
        tokenizer_3=build_t5_tokenizer(),
    )


@torch.no_grad()
def encode_briefly(pipe: StableDiffusion3Pipeline, texts: list[str]) -> tuple[Tensor, Tensor]:
    states, _, pooled, _ = pipe.encode_prompt(texts, None, None, do_classifier_free_guidance=False)

    def kept(text: str) -> list[int]:
        rng = random.Random(text)
        return [i for span in SPANS for i in (*span[:FIRST], *rng.sample(span[FIRST:], DRAWN))]

    return torch.stack([row[kept(text)] for row, text in zip(states, texts, strict=True)]), pooled


class PaddingInFull(TorchFunctionMode):
    """Makes attention count each drawn key as often as the padding that it stands for."""

    def __init__(self, patches: int) -> None:
        super().__init__()
        counts = [1.0] * patches
        for span in SPANS:
            counts += [1.0] * FIRST + [(len(span) - FIRST) / DRAWN] * DRAWN
        self.bias = torch.tensor([[math.log(count) for count in counts]])

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        attends = func is functional.scaled_dot_product_attention
        if attends and args[1].shape[2] == self.bias.numel():  # `attn2` has no text keys
            kwargs |= {"attn_mask": self.bias}
        return func(*args, **kwargs)


def train(
    recipe: Recipe,
    checkpoint: Path,
    vae: AutoencoderKL,
    first: CLIPTextModelWithProjection,
    second: CLIPTextModelWithProjection,
    t5: T5EncoderModel,
) -> StableDiffusion3Pipeline:
    torch.manual_seed(recipe.seed)
    pipe = assemble(vae, first, second, t5)
    n, transformer = recipe.batch_size, pipe.transformer

    def encode_scenes(examples: list[Example]) -> Tensor:
        """Each patch's pose, and then its part of the latent."""
        patches = functional.pixel_unshuffle(encode(vae, examples), 2)
        return torch.cat([torch.stack([poses(e.figures) for e in examples]), patches], dim=1)

    pool = encode_pool(encode_scenes, partial(encode_briefly, pipe), recipe)
    empty = encode_scenes([EMPTY])
    free_states, free_pooled = encode_briefly(pipe, [""])  # SD3's unconditional text
    padding = PaddingInFull(patches=SIDE**2)
    # This head is thrown away afterwards.
    head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, ANSWERS * QUESTIONS))
    hidden: list[Tensor] = []

    def loss(rng: random.Random) -> Tensor:
        scenes, states, pooled = draw_batch(pool, n, rng)
        has_text, scenes = drop_texts(scenes, empty)
        labels, clean = scenes[:, :QUESTIONS], functional.pixel_shuffle(scenes[:, QUESTIONS:], 2)
        states = states.where(has_text[..., None], free_states)
        pooled = pooled.where(has_text & (torch.rand(n, 1) > POOLED_DROPOUT), free_pooled)
        # Crowded where shapes appear, at σ near 0.7.
        sigma = torch.special.ndtri(stratified(n)).add(0.9).sigmoid()
        sigma[-2:] = 1 - 0.08 * torch.rand(2)  # sampling starts at σ = 1, which that never reaches
        noise = torch.randn_like(clean)
        noisy = clean.lerp(noise, sigma.view(n, 1, 1, 1))
        with padding:
            predicted = transformer(noisy, states, pooled, 1000 * sigma).sample
        answers = head(hidden.pop()).mT.reshape(n, ANSWERS, *labels.shape[1:])
        pose_loss = QUESTIONS * functional.cross_entropy(answers, labels.long())
        return functional.mse_loss(predicted, noise - clean) + POSE_WEIGHT * pose_loss

    block = transformer.transformer_blocks[POSE_BLOCK]
    with block.register_forward_hook(lambda _, __, output: hidden.append(output[1])):
        fit(nn.ModuleList([transformer, head]), loss, recipe, checkpoint)
    return pipe
