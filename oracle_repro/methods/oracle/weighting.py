"""Eq. 4 and 5 on a pipeline's text encoders."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from oracle_repro.methods.oracle.settings import Reading, Settings
from oracle_repro.methods.oracle.token_weights import carry_over, impact, to_weights
from oracle_repro.models.base import Model
from oracle_repro.models.savings import sharing_prefixes
from oracle_repro.models.text import Encoder, Text, Tokens, tokenise

Impact = Callable[[Encoder, Tokens, torch.device, Reading], Tensor]


def tokens_of(encoder: Encoder, prompt: str, reading: Reading) -> Tokens:
    tokens, special = encoder.tokens(prompt), torch.tensor(encoder.tokenizer.all_special_ids)
    valid = ~torch.isin(tokens.ids, special) if reading.tokens_by_id else tokens.valid
    return replace(tokens, valid=valid)


def encoder_impact(
    encoder: Encoder, tokens: Tokens, device: torch.device, reading: Reading
) -> Tensor:
    """One encoder's term of Eq. 4. CLIP-L pads with its end token, so its own pooled output would
    lose all that follows a lesion. The paper reading takes the original end."""

    def embed(ids: Tensor) -> Tensor:
        ids = ids[:, : tokens.end + 1].to(device)  # CLIP is causal, so the padding is not needed
        with sharing_prefixes(encoder.network, ids):
            return encoder.embed(ids, tokens.end, reading.own_pooling)

    return impact(embed, tokens.ids, tokens.valid, encoder.tokenizer.pad_token_id)


def with_further_positions(
    weights: Tensor, valid: Tensor, text: Text, prompts: Sequence[str], reading: Reading
) -> Tensor:
    further = weights.new_zeros(len(prompts), text.further_positions)
    if text.further_positions and (filler := reading.filler_weight) is not None:
        weights, further = weights.where(valid, filler), further + filler
    elif text.further_tokenizer is not None:
        for row, prompt in enumerate(prompts):
            target = tokenise(text.further_tokenizer, prompt, text.further_positions)
            further[row] = carry_over(weights[row], text.lead.tokens(prompt).spans, target.spans)
    return torch.cat([weights, further], dim=1)


def weigh_tokens(
    model: Model, prompts: Sequence[str], settings: Settings, impact: Impact = encoder_impact
) -> Tensor:
    """As (batch, the denoiser's text positions).

    The denoiser joins the two CLIPs by position, so their scores are joined by position too,
    even where a "!" makes the two tokenizers disagree about which word is there.
    """
    distinct, reading, text = list(dict.fromkeys(prompts)), settings.choices, model.text
    tokens = [[tokens_of(each, prompt, reading) for prompt in distinct] for each in text.encoders]
    each = torch.stack([torch.stack([t.valid for t in row]) for row in tokens])
    # The released code takes the first encoder's tokens on SDXL, and either's on SD3.
    valid = each[0] if reading.tokens_by_id and not text.further_positions else each.any(dim=0)
    if settings.weighting == "uniform":
        weights = valid.float()
    else:
        scores = [
            torch.stack([impact(encoder, t, model.device, reading) for t in row])
            for encoder, row in zip(text.encoders, tokens, strict=True)
        ]
        weights = to_weights(torch.stack(scores).mean(dim=0), valid)
    weights = with_further_positions(weights, valid, text, distinct, reading)
    return weights[[distinct.index(prompt) for prompt in prompts]].to(model.device)
