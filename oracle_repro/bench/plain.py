"""The method as the paper writes it: one lesion at a time, both branches, the whole network.

Like ours it freezes the weights and leaves the network its fused attention, so it is no straw man.
"""

from contextlib import ExitStack

import torch
from torch import Tensor, nn

from oracle_repro.methods.job import Job
from oracle_repro.methods.oracle.maps import encode_branches, first_input, taps_for
from oracle_repro.methods.oracle.objective import guided_attention, weighted_attention
from oracle_repro.methods.oracle.settings import Reading, Settings
from oracle_repro.methods.oracle.token_weights import impact
from oracle_repro.models.base import MASK
from oracle_repro.models.taps import TapReader, mask_bias
from oracle_repro.models.text import Encoder, Tokens


def one_at_a_time(clip: Encoder, tokens: Tokens, device: torch.device, reading: Reading) -> Tensor:
    """An encoder's term of Eq. 4, with one call at full length for each lesion."""

    def embed(ids: Tensor) -> Tensor:
        rows = ids[:, None].to(device)
        return torch.cat([clip.embed(row, tokens.end, reading.own_pooling) for row in rows])

    return impact(embed, tokens.ids, tokens.valid, clip.tokenizer.pad_token_id)


class PlainObjective:
    def __init__(self, job: Job, settings: Settings, token_weights: Tensor) -> None:
        self.model, self.sampling, self.reading = job.model, job.sampling, settings.choices
        self.token_weights, self.taps = token_weights, taps_for(job.model, self.reading)
        texts, self.scale = encode_branches(job, settings)
        self.branches, self.text = len(texts), job.model.join(texts)
        self.timestep, self.input_scale = first_input(job, self.reading)

    def denoise(self, z: Tensor) -> Tensor:
        """This is also all that the network does in one step of sampling."""
        x = torch.cat([(z * self.input_scale).to(self.model.dtype)] * self.branches)
        return self.model.denoise(x, self.timestep, self.text, self.sampling)

    def __call__(self, z: Tensor) -> Tensor:
        outputs: dict[nn.Module, Tensor] = {}
        with ExitStack() as hooks:
            for module in TapReader(self.taps).modules:
                hook = module.register_forward_hook(lambda m, _, y: outputs.__setitem__(m, y))
                hooks.enter_context(hook)
            self.denoise(z)
        logits = (tap.logits(outputs).chunk(self.branches) for tap in self.taps)
        bias = mask_bias(self.text[MASK][-len(z) :]) if MASK in self.text else 0
        maps = (guided_attention(both[-1] + bias, both[0] + bias, self.scale) for both in logits)
        return weighted_attention(maps, self.token_weights, self.reading.sum_heads)
