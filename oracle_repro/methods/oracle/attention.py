"""The objective of unit noise on a pipeline: Eq. 12, the balanced one, or a user's own."""

from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from oracle_repro.errors import PluginError
from oracle_repro.methods.job import Job
from oracle_repro.methods.oracle.maps import AttentionReader, taps_for, three_layers
from oracle_repro.methods.oracle.objective import attend, total_attention, weakest_subject
from oracle_repro.methods.oracle.settings import Settings
from oracle_repro.methods.oracle.weighting import weigh_tokens
from oracle_repro.methods.subjects import find_subjects
from oracle_repro.models.base import MASK
from oracle_repro.models.operations import counted_once
from oracle_repro.plugins.blame import blaming
from oracle_repro.plugins.ownership import name_of


class Attention(NamedTuple):
    """What a user's objective gets. It returns one value for each sample, which the loop raises."""

    maps: list[Tensor]  # Eq. 11 at three layers, each (batch, heads, height, width, text positions)
    token_weights: Tensor  # Eq. 5, as (batch, text positions)
    subjects: list[list[int]]  # the text positions of each prompt's subjects


def columns_for(token_weights: Tensor, subjects: list[list[int]]) -> Tensor:
    """The token weights, and then a column that marks each subject of a prompt that has several.

    A prompt with fewer than the others repeats its own, which leaves the weakest as it is.
    """
    most = max((len(positions) for positions in subjects if len(positions) > 1), default=0)
    marks = token_weights.new_zeros(*token_weights.shape, most)
    for row, positions in enumerate(subjects):
        if len(positions) > 1:
            marks[row, (positions * most)[:most], range(most)] = 1
    return torch.cat([token_weights[..., None], marks], dim=2)


class AttentionObjective(AttentionReader):
    def __init__(self, job: Job, settings: Settings, compile: bool = False) -> None:
        model, prompts, reading = job.model, job.texts, settings.choices
        self.sum_heads, self.own = reading.sum_heads, settings.objective
        layers = three_layers(model.layers(), reading.up_block)
        self.subjects: list[list[int]] = [[] for _ in prompts]
        if settings.balanced or (self.own and not job.sampling.is_embedded):
            self.subjects = find_subjects(job.text, job.read_texts, settings.subjects)
        # Before `encode`, which ends on the encoder that offloading evicts for the denoiser.
        self.token_weights = weigh_tokens(job, settings)
        self.columns = columns_for(self.token_weights, self.subjects)
        super().__init__(job, settings, layers, taps_for(model, reading), compile)

    def of_rows(self, rows: list[int]) -> Self:
        if (part := super().of_rows(rows)) is not self:
            part.token_weights, part.columns = self.token_weights[rows], self.columns[rows]
            part.subjects = [self.subjects[row] for row in rows]
        return part

    def users_own(self, z: Tensor) -> Tensor:
        maps = [x[..., -self.token_weights.shape[1] :] for x in self.maps(z)]  # text keys are last
        with blaming():
            value = self.own(Attention(maps, self.token_weights.to(z), self.subjects))
        name = f"The objective {name_of(self.own)}"
        if not isinstance(value, Tensor) or value.shape != (len(z),):
            found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
            raise PluginError(f"{name} must return a tensor of shape ({len(z)},), not {found}.")
        if z.requires_grad and not value.requires_grad:
            raise PluginError(f"{name} has no gradient; compute it from the maps, with torch.")
        return value.to(z)

    def __call__(self, z: Tensor) -> Tensor:
        if self.own:
            return self.users_own(z)
        outputs, heads = self.outputs(z), [(tap.heads, len(tap.keys)) for tap in self.taps]
        shapes = list(outputs.values()), self.columns, heads, self.branches, MASK in self.text
        return counted_once(
            AttentionObjective.of_outputs, shapes, partial(self.of_outputs, outputs)
        )

    def of_outputs(self, outputs: dict[nn.Module, Tensor]) -> Tensor:
        layers = [attend(q, k, self.columns) for q, k in self.factors(outputs)]
        total = total_attention([paid[..., 0] for paid in layers], self.sum_heads)
        if self.columns.shape[2] == 1:
            return total
        has_subjects = self.columns[..., 1].any(dim=1)
        return weakest_subject([paid[..., 1:] for paid in layers]).where(has_subjects, total)
