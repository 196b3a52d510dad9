"""Eq. 4–12 for any pipeline and any keywords, sharing no code with the package.

It runs the pipeline's own call as far as its first step, with gradients, and takes the logits from
the very queries and keys that the network gives to PyTorch's attention. Use it in float64.
"""

import contextlib
import inspect
from unittest.mock import patch

import torch
from torch.nn import functional

from tests.support.pipelines import denoiser

FIRST_ATTENTION = "{}.attentions.0.transformer_blocks.0.attn2".format
TAPS = {
    "StableDiffusionXL": map(FIRST_ATTENTION, ["down_blocks.1", "mid_block", "up_blocks.0"]),
    "StableDiffusion3": [f"transformer_blocks.{i}.attn" for i in (0, 11, 23)],
    "StableDiffusion": map(FIRST_ATTENTION, ["down_blocks.0", "mid_block", "up_blocks.1"]),
    # The 1st, 29th and 57th of 19 + 38.
    "Flux": [
        "transformer_blocks.0.attn",
        *(f"single_transformer_blocks.{i}.attn" for i in (9, 37)),
    ],
    "PixArt": [f"transformer_blocks.{i}.attn2" for i in (0, 13, 27)],
}
TAPS = {kind: list(names) for kind, names in TAPS.items()}


def kind_of(pipe):
    return next(kind for kind in TAPS if type(pipe).__name__.startswith(kind))


def logits(pipe, prompt, latents, **keywords):
    """For each tap: (branch × sample, head, image position, text position) with the unconditional
    branch first, and what the mask adds to that."""
    fused, calls, kind = functional.scaled_dot_product_attention, [], kind_of(pipe)
    passes = {name: [] for name in TAPS[kind]}

    def spy(query, key, value, attn_mask=None, **options):
        calls.append((query, key, attn_mask))
        return fused(query, key, value, attn_mask=attn_mask, **options)

    def enter(*_):
        calls.clear()

    def leave(name, attn, args, kwargs, output):
        q, k, mask = calls[0]  # under PAG, a later call is the perturbed branch's
        product = q @ k.mT / q.shape[-1] ** 0.5
        if kind == "Flux":  # the text comes first
            product = product[:, :, -latents.shape[1] :, : -latents.shape[1]]
        elif kind == "StableDiffusion3":
            count = kwargs["hidden_states"].shape[1]
            product = product[:, :, :count, count:]
        passes[name].append((product, torch.zeros(len(q), 1, 1, 1) if mask is None else mask))

    with contextlib.ExitStack() as stack:
        for name in passes:
            attn = denoiser(pipe).get_submodule(name)
            stack.enter_context(attn.register_forward_pre_hook(enter))
            hook = lambda *arguments, name=name: leave(name, *arguments)  # noqa: E731
            stack.enter_context(attn.register_forward_hook(hook, with_kwargs=True))
        stack.callback(denoiser(pipe).set_attn_processor, denoiser(pipe).attn_processors)
        stack.enter_context(patch.object(functional, "scaled_dot_product_attention", spy))
        stack.enter_context(patch.object(pipe.scheduler, "step", side_effect=InterruptedError))
        stack.enter_context(contextlib.suppress(InterruptedError))
        inspect.unwrap(type(pipe).__call__)(pipe, prompt, latents=latents, **keywords)
    # FLUX runs its conditional branch, and then the other in a pass of its own.
    return [[torch.cat(x) for x in zip(*found[::-1], strict=True)] for found in passes.values()]


def objective(pipe, prompt, weights, scale, **keywords):
    """The sum over the samples. `scale` is None where there is one branch."""

    def value(z):
        total, count = 0, len(z)
        for alpha, (both, bias) in zip(
            [1, 1.5, 2], logits(pipe, prompt, z, **keywords), strict=True
        ):
            first, own = slice(count), slice(count, 2 * count) if scale else slice(count)
            guided = both[first] + (scale or 1) * (both[own] - both[first])  # Eq. 11
            maps = (guided + bias[own]).softmax(dim=-1).mean(dim=1)
            total = total + alpha * (maps * weights[:, None]).sum()  # Eq. 12
        return total

    return value


@torch.no_grad()
def token_weights(tokenizer, encoder, prompt, positions):
    """Of one encoder. For T5, the embedding is the mean state of the prompt's own tokens."""
    ids, is_t5 = tokenizer(prompt).input_ids, "T5" in type(encoder).__name__

    def embed(lesion):
        row = [tokenizer.pad_token_id if i == lesion else token for i, token in enumerate(ids)]
        states = encoder(torch.tensor([row])).last_hidden_state[0]
        return states[:-1].mean(dim=0) if is_t5 else states[-1]

    words = range(0 if is_t5 else 1, len(ids) - 1)
    scores = torch.stack([1 - torch.cosine_similarity(embed(None), embed(j), 0) for j in words])
    weights = torch.zeros(positions, dtype=torch.float64)
    weights[words] = 0.5 + 2.5 * (scores - scores.min()) / (scores.max() - scores.min())
    return weights
