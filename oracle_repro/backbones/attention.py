"""The method's two ingredients, computed on a pipeline: token weights, and the objective."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from oracle_repro.backbones.base import Backbone, Sampling
from oracle_repro.backbones.inputs import as_texts
from oracle_repro.backbones.taps import read_taps, refuse_fused
from oracle_repro.errors import InputError
from oracle_repro.method.objective import guided_attention, weighted_attention
from oracle_repro.method.settings import Settings
from oracle_repro.method.token_weights import to_weights


def weigh_tokens(backbone: Backbone, prompts: Sequence[str], settings: Settings) -> Tensor:
    """Eq. 4 and 5, as (batch, the denoiser's text positions).

    The denoiser joins the two CLIPs by position, so their scores are joined by position too,
    even where a "!" makes the two tokenizers disagree about which word is there.
    """
    distinct = list(dict.fromkeys(prompts))
    tokens = [[clip.tokens(prompt) for prompt in distinct] for clip in backbone.clips]
    valid = torch.stack([torch.stack([t.valid for t in row]) for row in tokens]).any(dim=0)
    if settings.weighting == "uniform":
        weights = valid.float()
    else:
        device = backbone.device
        scores = [
            torch.stack([clip.impact(t, device) for t in row])
            for clip, row in zip(backbone.clips, tokens, strict=True)
        ]
        weights = to_weights(torch.stack(scores).mean(dim=0), valid)
    weights = backbone.spread_weights(weights, valid, distinct, settings.reading)
    weights = weights.where(valid.any(dim=1, keepdim=True), 0)  # an empty prompt asks for nothing
    return weights[[distinct.index(prompt) for prompt in prompts]].to(backbone.device)


class AttentionObjective:
    """Eq. 11 and 12 as a function of unit noise. Build and call it while `borrowed`."""

    def __init__(
        self, backbone: Backbone, prompts: list[str], sampling: Sampling, settings: Settings
    ) -> None:
        reading = settings.reading
        self.backbone, self.sampling, self.sum_heads = backbone, sampling, reading.sum_heads
        refuse_fused(backbone.denoiser)
        self.taps = backbone.taps(reading)
        # Before `encode`, which ends on the encoder that offloading evicts for the denoiser.
        self.token_weights = weigh_tokens(backbone, prompts, settings)

        guided = settings.cfg_aware and backbone.guides(sampling.guidance_scale)
        self.scale = sampling.guidance_scale if guided else 1.0
        negative = "" if reading.empty_unconditional else sampling.negative_prompt
        negatives = (
            None if negative is None else as_texts("negative_prompt", negative, len(prompts))
        )
        texts = backbone.encode(prompts, negatives, guided)
        if (
            guided
            and all(t.zero_text_gives_zero for t in self.taps)
            and not texts[0]["states"].any()
        ):
            texts = texts[1:]  # its logits are exactly 0, so that pass need not be run
        self.both_branches = len(texts) == 2
        self.text = {key: torch.cat([t[key] for t in texts]).to(backbone.dtype) for key in texts[0]}

        try:
            timestep, self.input_scale = backbone.first_step(sampling)
        except ValueError as error:
            raise InputError(f"The scheduler refuses num_inference_steps: {error}") from error
        if reading.timestep is not None:
            timestep, self.input_scale = torch.tensor(reading.timestep), 1.0
        self.timestep = timestep.float().to(backbone.device)

    def attention(self, z: Tensor) -> Iterator[Tensor]:
        """Eq. 11 at each tap, as (batch, heads, image positions, keys)."""
        x = (z * self.input_scale).to(self.backbone.dtype)
        x = torch.cat([x, x]) if self.both_branches else x
        outputs = read_taps(
            lambda: self.backbone.denoise(x, self.timestep, self.text, self.sampling), self.taps
        )
        for tap in self.taps:
            logits = tap.logits(outputs)
            unconditional, conditional = logits.chunk(2) if self.both_branches else (0.0, logits)
            yield guided_attention(conditional, unconditional, self.scale)

    def __call__(self, z: Tensor) -> Tensor:
        return weighted_attention(self.attention(z), self.token_weights, self.sum_heads)
