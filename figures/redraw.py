"""Plug-ins for `compare`, with which the docs put `redraw` to two tests."""

import zlib

import torch
from torch import Tensor

from oracle_repro import Job, Outcome
from oracle_repro.methods.search.cfg_rejection import guidance_gap
from oracle_repro.methods.search.race import Race
from oracle_repro.metrics.miniature import MiniClip


class Shifted(MiniClip):
    """The small CLIP, with an unknown offset for each prompt of up to five times its own range."""

    def forward(self, inputs: Tensor, texts: list[str]) -> Tensor:
        offsets = [20 * (zlib.crc32(text.encode()) / 2**32 - 0.5) for text in texts]
        scores = super().forward(inputs, texts)
        return scores + scores.new_tensor(offsets)


@torch.no_grad()
def settled(job: Job, n: int = 2, look_at: float = 0.9) -> Outcome:
    """Needs no scorer: keeps the seed on which, near the end, the prompt changes least."""
    (race := Race(job, n)).run_to(look_at)
    race.keep(1, -guidance_gap(race.trajectory))
    return race.outcome()
