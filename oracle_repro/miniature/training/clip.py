"""The small CLIP: one image tower and, as SDXL needs two text encoders, two text towers."""

import math
import random
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import CLIPConfig, CLIPModel, CLIPTextConfig, CLIPTextModelWithProjection

from oracle_repro.miniature.language import COLORS, NUMBERS, OPPOSITE, RELATIONS, SHAPES, Request
from oracle_repro.miniature.scenes import IMAGE_SIZE, Figure, clear_relation
from oracle_repro.miniature.tokenizer import END, build_tokenizer
from oracle_repro.miniature.training.data import draw_examples, pixels
from oracle_repro.miniature.training.loop import Recipe, fit

RECIPE = Recipe(steps=2000, batch_size=48, learning_rate=3e-3)

EMBEDDING = 64
Fact = tuple[str, str | int | None]  # a shape, and its count, colour or side; None: it is there
FACTS: list[Fact] = list(product(SHAPES, [None, *NUMBERS, *COLORS, *RELATIONS]))


def stated_facts(request: Request) -> set[Fact]:
    sides = (request.relation, OPPOSITE[request.relation]) if request.relation else (None, None)
    return {
        (subject.shape, fact)
        for subject, side in zip(request.subjects, sides, strict=False)
        for fact in (None, subject.count, subject.color, side)
    }


def visible_facts(figures: Sequence[Figure]) -> set[Fact]:
    facts: set[Fact] = set()
    for f in figures:
        sides = [clear_relation(f, other) for other in figures if other.shape != f.shape]
        count = sum(other.shape == f.shape for other in figures)
        facts |= {(f.shape, fact) for fact in (None, count, f.color, *sides)}
    return facts


def as_rows(fact_sets: Sequence[set[Fact]]) -> Tensor:
    return torch.tensor([[float(fact in facts) for fact in FACTS] for facts in fact_sets])


def contrastive_loss(logits: Tensor, matches: Tensor) -> Tensor:
    """CLIP's loss, but a text may match several images of the batch, as it often does here."""
    by_text = functional.cross_entropy(logits, matches / matches.sum(1, keepdim=True))
    by_image = functional.cross_entropy(logits.T, (matches / matches.sum(0)).T)
    return (by_text + by_image) / 2


def text_config(vocabulary: int, width: int, activation: str) -> CLIPTextConfig:
    return CLIPTextConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=3,
        num_attention_heads=4,
        projection_dim=EMBEDDING,
        hidden_act=activation,
        # The originals' ids: `eos_token_id=2` means "pool at the largest id".
        bos_token_id=0,
        pad_token_id=1,
        eos_token_id=2,
    )


@torch.no_grad()
def lay_out_positions(table: Tensor) -> None:
    """Start each patch's position as a map of its x and y. From random ones, sides go unlearned."""
    axis = torch.linspace(-1, 1, math.isqrt(len(table) - 1))
    table[1:] += 0.3 * torch.cartesian_prod(axis, axis) @ torch.randn(2, table.shape[1])


def train(recipe: Recipe, checkpoint: Path) -> tuple[CLIPModel, CLIPTextModelWithProjection]:
    """The CLIP, whose text tower stands in for CLIP-G, and a narrower tower for CLIP-L."""
    torch.manual_seed(recipe.seed)
    tokenizer = build_tokenizer(END)
    vision = {
        "image_size": IMAGE_SIZE,
        "patch_size": 8,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 4,
        "num_attention_heads": 4,
    }
    text = text_config(len(tokenizer), 64, "gelu").to_dict()
    clip = CLIPModel(CLIPConfig(text_config=text, vision_config=vision, projection_dim=EMBEDDING))
    lay_out_positions(clip.vision_model.embeddings.position_embedding.weight)
    narrow = CLIPTextModelWithProjection(text_config(len(tokenizer), 32, "quick_gelu"))
    # Contrast alone is slow to tie a colour or a side to its shape, so each tower also has to
    # state the facts through a linear head, which is thrown away afterwards.
    heads = nn.ModuleList(nn.Linear(EMBEDDING, len(FACTS)) for _ in range(3))

    def loss(rng: random.Random) -> Tensor:
        examples = draw_examples(recipe.batch_size, rng)
        stated = as_rows([stated_facts(example.request) for example in examples])
        visible = as_rows([visible_facts(example.figures) for example in examples])
        matches = (stated @ (1 - visible).T == 0).float()
        ids = tokenizer([e.text for e in examples], padding=True, return_tensors="pt").input_ids
        image = clip.get_image_features(pixels(examples)).pooler_output
        texts = [clip.get_text_features(ids).pooler_output, narrow(ids).text_embeds]

        total = torch.zeros(())
        for text in texts:
            cosines = functional.normalize(text) @ functional.normalize(image).T
            total = total + contrastive_loss(clip.logit_scale.exp() * cosines, matches)
        for head, x, facts in zip(heads, [image, *texts], [visible, stated, stated], strict=True):
            total = total + 20 * functional.binary_cross_entropy_with_logits(head(x), facts)
        return total

    fit(nn.ModuleList([clip, narrow, heads]), loss, recipe, checkpoint)
    # Cosines ignore an embedding's length, but a denoiser that reads it wants values near 1.
    with torch.no_grad():
        texts = [example.text for example in draw_examples(256, random.Random(recipe.seed))]
        ids = tokenizer(texts, padding=True, return_tensors="pt").input_ids
        clip.text_projection.weight /= clip.get_text_features(ids).pooler_output.std()
        narrow.text_projection.weight /= narrow(ids).text_embeds.std()
    return clip, narrow
