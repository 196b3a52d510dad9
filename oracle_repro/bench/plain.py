"""The method as the paper writes it: one lesion at a time, both branches, the whole network.

Like ours it freezes the weights and leaves the network its fused attention, so it is no straw man.
"""

from contextlib import ExitStack

import torch
from torch import Tensor, nn

from oracle_repro.backbones.attention import encode_branches, first_input
from oracle_repro.backbones.base import Backbone, Sampling
from oracle_repro.backbones.taps import TapReader
from oracle_repro.backbones.text import ClipEncoder, Tokens
from oracle_repro.method.objective import guided_attention, weighted_attention
from oracle_repro.method.settings import Settings
from oracle_repro.method.token_weights import impact


def one_at_a_time(clip: ClipEncoder, tokens: Tokens, device: torch.device) -> Tensor:
    """An encoder's term of Eq. 4, with one call at full length for each lesion."""

    def embed(ids: Tensor) -> Tensor:
        return torch.cat([clip.embed(row[None].to(device), tokens.end) for row in ids])

    return impact(embed, tokens.ids, tokens.valid, clip.tokenizer.pad_token_id)


class PlainObjective:
    def __init__(
        self,
        backbone: Backbone,
        prompts: list[str],
        sampling: Sampling,
        settings: Settings,
        token_weights: Tensor,
    ) -> None:
        self.backbone, self.sampling, self.reading = backbone, sampling, settings.reading
        self.token_weights, self.taps = token_weights, backbone.taps(settings.reading)
        texts, self.scale = encode_branches(backbone, prompts, sampling, settings)
        self.branches, self.text = len(texts), backbone.join(texts)
        self.timestep, self.input_scale = first_input(backbone, sampling, settings.reading)

    def denoise(self, z: Tensor) -> Tensor:
        """This is also all that the network does in one step of sampling."""
        x = torch.cat([(z * self.input_scale).to(self.backbone.dtype)] * self.branches)
        return self.backbone.denoise(x, self.timestep, self.text, self.sampling)

    def __call__(self, z: Tensor) -> Tensor:
        outputs: dict[nn.Module, Tensor] = {}
        with ExitStack() as hooks:
            for module in TapReader(self.taps).modules:
                hook = module.register_forward_hook(lambda m, _, y: outputs.__setitem__(m, y))
                hooks.enter_context(hook)
            self.denoise(z)
        logits = (tap.logits(outputs).chunk(self.branches) for tap in self.taps)
        maps = (guided_attention(both[-1], both[0], self.scale) for both in logits)
        return weighted_attention(maps, self.token_weights, self.reading.sum_heads)
