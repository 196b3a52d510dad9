"""Eq. 4 and 5 on a pipeline's text encoders."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from oracle_repro.errors import InputError
from oracle_repro.methods.job import Job
from oracle_repro.methods.oracle.settings import Reading, Settings
from oracle_repro.methods.oracle.token_weights import carry_over, impact, to_weights
from oracle_repro.models.inputs import by_sample
from oracle_repro.models.operations import counted_once
from oracle_repro.models.text import Encoder, Tokens, tokenise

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

    def sparingly(ids: Tensor) -> Tensor:
        with encoder.sparing(ids):
            return encoder.embed(ids, tokens.end, reading.own_pooling)

    def embed(ids: Tensor) -> Tensor:
        ids = ids[:, : tokens.end + 1]  # the padding is not needed
        inputs = ids, (ids != ids[:1]).nonzero().tolist(), reading.own_pooling
        return counted_once(encoder.network, inputs, partial(sparingly, ids.to(device)))

    return impact(embed, tokens.ids, tokens.valid, encoder.tokenizer.pad_token_id)


def weigh_words(
    job: Job, texts: Sequence[Sequence[str]], settings: Settings, impact: Impact
) -> tuple[Tensor, Tensor]:
    """For each encoder's own texts: the weights at its positions, and which of those are words.

    The denoiser joins the two CLIPs by position, so their scores are joined by position too,
    even where a "!" or a `prompt_2` makes them disagree about which word is there.
    """
    samples, reading, text = list(zip(*texts, strict=True)), settings.choices, job.text
    distinct = list(dict.fromkeys(samples))
    tokens = [
        [tokens_of(x, own[i], reading) for own in distinct] for i, x in enumerate(text.encoders)
    ]
    each = torch.stack([torch.stack([t.valid for t in row]) for row in tokens])
    # The released code takes the first encoder's tokens on SDXL, and either's on SD3.
    valid = each[0] if reading.tokens_by_id and not text.further_positions else each.any(dim=0)
    if settings.weighting == "uniform":
        weights = valid.float()
    else:
        scores = [
            torch.stack([impact(encoder, t, job.model.device, reading) for t in row])
            for encoder, row in zip(text.encoders, tokens, strict=True)
        ]
        weights = to_weights(torch.stack(scores).mean(dim=0), valid)
    rows = [distinct.index(sample) for sample in samples]
    return weights[rows], valid[rows]


def weigh_prompts(job: Job, settings: Settings, impact: Impact) -> Tensor:
    text = job.text
    texts = [job.sampling.texts(encoder.keyword, job.texts) for encoder in text.encoders]
    weights, valid = weigh_words(job, texts, settings, impact)
    further = weights.new_zeros(len(weights), text.further_positions)
    if text.further_positions and (filler := settings.choices.filler_weight) is not None:
        weights, further = weights.where(valid, filler), further + filler
    elif text.further_tokenizer is not None:
        own = [job.sampling.texts("prompt_3", job.texts)] * len(texts)
        source = weights if own == texts else weigh_words(job, own, settings, impact)[0]
        for row, prompt in enumerate(own[0]):
            target = tokenise(text.further_tokenizer, prompt, text.further_positions)
            further[row] = carry_over(source[row], text.lead.tokens(prompt).spans, target.spans)
    return torch.cat([weights, further], dim=1)


def weigh_embeddings(job: Job) -> Tensor:
    """1 for all that may be a word. Equal weights at every position would make Eq. 12 constant."""
    weights = torch.ones(job.sampling.get("prompt_embeds").shape[:2])
    if (mask := job.sampling.get("prompt_attention_mask")) is not None:
        weights = mask.cpu().float()
        weights[range(len(weights)), weights.sum(dim=1).long() - 1] = 0  # the end token
    weights[:, : job.model.first_word] = 0
    if weights.all():
        raise InputError(
            "These prompt_embeds do not show where the prompt ends; give token_weights, with 1 "
            "at each of its tokens and 0 at the padding."
        )
    return weights


def given_weights(job: Job, settings: Settings) -> Tensor:
    rows, count = torch.tensor(settings.token_weights, dtype=job.initial.dtype), len(job.texts)
    if job.sampling.is_embedded:
        positions = job.sampling.get("prompt_embeds").shape[1]
    else:
        positions = job.text.positions + job.text.further_positions
    order = by_sample(range(len(rows)), job.texts) if rows[1:].numel() else [0] * count
    if rows.shape[1] != positions or not order:
        raise InputError(
            f"token_weights must have {positions} numbers, as one row or a row for each prompt, "
            f"not the shape {tuple(rows.shape)}."
        )
    if not (settings.objective or settings.choices.joint_softmax) and any(
        row.any() and row.min() == row.max() for row in rows
    ):
        raise InputError(
            "Attention sums to 1, so equal token_weights leave nothing to raise; give 0 to the "
            "padding."
        )
    return rows[order]


def weigh_tokens(job: Job, settings: Settings, impact: Impact = encoder_impact) -> Tensor:
    """As (batch, the denoiser's text positions)."""
    if settings.token_weights:
        weights = given_weights(job, settings)
    elif job.sampling.is_embedded:
        weights = weigh_embeddings(job)
    else:
        weights = weigh_prompts(job, settings, impact)
    return weights.to(job.model.device)
