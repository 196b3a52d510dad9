"""The small T5 encoder of `mini-sd3`."""

import random
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import T5Config, T5EncoderModel

from oracle_repro.miniature.tokenizer import build_t5_tokenizer
from oracle_repro.miniature.training.clip import FACTS, as_rows, stated_facts
from oracle_repro.miniature.training.data import draw_examples
from oracle_repro.miniature.training.loop import Recipe, fit

RECIPE = Recipe(steps=600, batch_size=16, learning_rate=1e-2)

WIDTH = 96  # SD3 pads the two CLIPs' joined states to T5's width, so it can be no narrower
POSITIONS = 256


def train(recipe: Recipe, checkpoint: Path) -> T5EncoderModel:
    """Each word's state must give back the word, and their mean the facts of the prompt."""
    torch.manual_seed(recipe.seed)
    tokenizer = build_t5_tokenizer()
    config = T5Config(
        vocab_size=len(tokenizer),
        d_model=WIDTH,
        d_ff=WIDTH,
        d_kv=16,
        num_heads=2,
        num_layers=2,
        feed_forward_proj="gated-gelu",
        dropout_rate=0.0,
    )
    model = T5EncoderModel(config)
    to_facts, to_word = nn.Linear(WIDTH, len(FACTS)), nn.Linear(WIDTH, len(tokenizer))

    def loss(rng: random.Random) -> Tensor:
        examples = draw_examples(recipe.batch_size, rng)
        texts = [example.text for example in examples]
        ids = tokenizer(texts, padding="max_length", max_length=POSITIONS, return_tensors="pt")
        states = model(ids.input_ids).last_hidden_state  # the pipeline gives no mask either
        real = ids.attention_mask.bool()
        means = (states * real[..., None]).sum(1) / real.sum(1, keepdim=True)
        stated = as_rows([stated_facts(example.request) for example in examples])
        facts = functional.binary_cross_entropy_with_logits(to_facts(means), stated)
        return 20 * facts + functional.cross_entropy(to_word(states[real]), ids.input_ids[real])

    fit(nn.ModuleList([model, to_facts, to_word]), loss, recipe, checkpoint)
    return model
