"""InitNO's attention maps, on pipelines that it was not written for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from oracle_repro.methods.initno.losses import clean_loss, cross_loss, self_loss, smooth
from oracle_repro.methods.job import Job
from oracle_repro.models.base import MASK, Model
from oracle_repro.models.operations import counted_once
from oracle_repro.models.taps import Layer, mask_bias, read_taps, refuse_fused

GRID = 16  # the authors' maps are 16×16; finer ones are pooled to that


def nearest_layers(model: Model) -> list[Layer]:
    """Those whose grid is nearest the authors' at the model's own size."""
    layers, side = model.layers(), model.default_side
    stride = min((x.stride for x in layers), key=lambda stride: abs(math.log(side / stride / GRID)))
    return [layer for layer in layers if layer.stride == stride]


@dataclass(frozen=True)
class Losses:
    cross: float
    self_: float
    total: float


class AttentionLosses:
    """One conditional pass at the first timestep, for any of a job's samples."""

    def __init__(self, job: Job, subjects: Sequence[list[int]]) -> None:
        self.job, self.subjects, model = job, subjects, job.model
        refuse_fused(model.denoiser)
        layers, sides = nearest_layers(model), (job.sampling.height, job.sampling.width)
        self.cross_taps, self.self_taps = [x.to_text for x in layers], [x.to_image for x in layers]
        self.grid = [math.ceil(side / layers[0].stride) for side in sides]
        self.keys = slice(job.text.positions)
        self.pooled = (min(self.grid[0], GRID), min(self.grid[1], GRID))
        (self.text,) = model.encode(job.texts, job.sampling, guided=False)
        timestep, self.input_scale = model.first_step(job.sampling)
        self.timestep = timestep.float().to(model.device)

    def pool(self, maps: Tensor) -> Tensor:
        """(count, image positions) as (count, rows, columns)."""
        return functional.adaptive_avg_pool2d(maps.reshape(-1, *self.grid), self.pooled)

    def cross_maps(self, outputs: dict[nn.Module, Tensor], mask: Tensor | None = None) -> Tensor:
        """(batch, tokens, rows, columns), without a start token and the last one, and sharpened."""
        bias = self.timestep.new_zeros(1, 1, 1, self.keys.stop) if mask is None else mask_bias(mask)
        layers = [
            (tap.logits(outputs, keys=self.keys) + bias).softmax(dim=-1).mean(dim=1)
            for tap in self.cross_taps
        ]
        mean = torch.stack(layers).mean(dim=0).mT
        pooled = self.pool(mean.flatten(0, 1)).view(*mean.shape[:2], *self.pooled)
        return (100 * pooled + bias.movedim(3, 1))[:, self.job.model.first_word : -1].softmax(dim=1)

    def positions_in(self, cell: int) -> list[int]:
        """The image positions that are pooled into a cell."""
        rows, columns = (
            range(index * fine // coarse, math.ceil((index + 1) * fine / coarse))
            for index, fine, coarse in zip(
                divmod(cell, self.pooled[1]), self.grid, self.pooled, strict=True
            )
        )
        return [y * self.grid[1] + x for y in rows for x in columns]

    def self_maps(self, outputs: dict[nn.Module, Tensor], row: int, cells: list[int]) -> Tensor:
        """What each of some pooled cells attends to. The whole matrices would take gigabytes."""
        groups = [self.positions_in(cell) for cell in cells]
        queries = [position for group in groups for position in group]
        layers = [
            tap.logits(outputs, slice(row, row + 1), queries).softmax(dim=-1).mean(dim=1)[0]
            for tap in self.self_taps
        ]
        parts = torch.stack(layers).mean(dim=0).split_with_sizes([len(group) for group in groups])
        pooled = self.pool(torch.stack([part.mean(dim=0) for part in parts]))
        return pooled / pooled.sum(dim=(1, 2), keepdim=True)

    def __call__(self, z: Tensor, samples: list[int]) -> tuple[Tensor, list[Losses]]:
        """The sum of the losses, for its gradient; and each sample's own."""
        model = self.job.model
        text = model.join([{key: value[samples] for key, value in self.text.items()}])

        def tapped(x: Tensor) -> dict[nn.Module, Tensor]:
            taps, sampling = self.cross_taps + self.self_taps, self.job.sampling
            forward = partial(model.denoise, x, self.timestep, text, sampling)
            work = partial(read_taps, forward, taps)
            return model.tapped_pass(work, taps, x, text, sampling.attention)

        outputs = model.through(tapped, z * self.input_scale)
        totals, losses = [], []
        # These go through every layer in small steps, which are slow to count one by one.
        shapes = list(outputs.values()), self.keys.stop, self.pooled
        cross_maps = partial(self.cross_maps, outputs, text.get(MASK))
        every = counted_once(AttentionLosses.cross_maps, shapes, cross_maps)
        for row, (tokens, sample) in enumerate(zip(every, samples, strict=True)):
            maps = smooth(
                tokens[[position - model.first_word for position in self.subjects[sample]]]
            )
            cross, overlap = cross_loss(maps), maps.new_zeros(())
            if len(maps) > 1 and cross <= 0.5:  # a faint subject has no peak to speak of
                peaks = maps.flatten(1).argmax(dim=1).tolist()
                sizes = shapes, [len(self.positions_in(peak)) for peak in peaks]
                self_maps = partial(self.self_maps, outputs, row, peaks)
                overlap = self_loss(
                    smooth(counted_once(AttentionLosses.self_maps, sizes, self_maps))
                )
            totals.append(cross + overlap + (clean_loss(maps) if cross.isfinite() else 0))
            losses.append(Losses(cross.item(), overlap.item(), totals[-1].item()))
        return torch.stack(totals).sum(), losses
