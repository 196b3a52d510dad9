"""Eq. 11 on a pipeline: which layers are tapped, and the attention that unit noise gives there."""

import math
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn

from oracle_repro.errors import InputError, UnsupportedPipelineError, check_integer, choose
from oracle_repro.methods.job import Job
from oracle_repro.methods.oracle.objective import guided_factors, with_bias
from oracle_repro.methods.oracle.settings import Reading, Settings
from oracle_repro.models.base import MASK, Conditioning, Model
from oracle_repro.models.compiling import call_compiled, refuse_uncompilable
from oracle_repro.models.taps import Layer, Tap, TapReader, mask_bias, refuse_fused


def three_layers(layers: list[Layer], up_block: int) -> list[Layer]:
    """§5.1's shallow, middle and deep layer. A UNet's blocks without attention are skipped."""
    if layers and not layers[0].block:
        return [layers[0], layers[(len(layers) - 1) // 2], layers[-1]]
    ups = list(dict.fromkeys(x.block for x in layers if x.block.startswith("up")))
    blocks = ("down", "mid", ups[up_block] if up_block < len(ups) else "none")
    found = [next((x for x in layers if x.block.startswith(name)), None) for name in blocks]
    if not all(found):
        raise UnsupportedPipelineError(
            "This UNet lacks cross-attention in its down blocks, its middle block or its up blocks."
        )
    return [layer for layer in found if layer]


def taps_for(model: Model, reading: Reading) -> list[Tap]:
    def tap_of(layer: Layer) -> Tap:
        layer = layer if reading.normalised_logits else layer.unnormalised or layer
        tap = layer.to_text
        if layer.is_joint and reading.joint_softmax:
            return replace(tap, keys=layer.to_image.keys + tap.keys)
        if not (layer.is_joint or reading.split_heads):
            return replace(tap, heads=1, scale=tap.scale / tap.heads**0.5)
        return tap

    return [tap_of(layer) for layer in three_layers(model.layers(), reading.up_block)]


def encode_branches(job: Job, settings: Settings) -> tuple[list[Conditioning], float]:
    """The text of each branch of Eq. 11, the unconditional one first, and its s."""
    model, prompts, sampling = job.model, job.texts, job.sampling
    scale = model.guidance(sampling) if settings.cfg_aware else 1.0
    if sampling.negative_prompt is None and settings.choices.empty_unconditional:
        sampling = sampling.changed(negative_prompt="")
    return model.encode(prompts, sampling, scale > 1), scale


def first_input(job: Job, reading: Reading) -> tuple[Tensor, float]:
    """The timestep of the objective, and the factor from unit noise to the denoiser's input."""
    timestep, factor = job.model.first_step(job.sampling)
    if reading.timestep is not None:
        timestep, factor = torch.tensor(reading.timestep), 1.0
    return timestep.float().to(job.model.device), factor


class AttentionReader:
    """One pass as far as the last tap. Build and call it while `borrowed`."""

    def __init__(
        self,
        job: Job,
        settings: Settings,
        layers: list[Layer],
        taps: list[Tap],
        compile: bool = False,
    ) -> None:
        model = job.model
        self.model, self.sampling, self.compile = model, job.sampling, compile
        self.layers, self.taps, self.count = layers, taps, len(job.texts)
        refuse_fused(model.denoiser)
        if compile:
            refuse_uncompilable(model.denoiser)
        texts, self.scale = encode_branches(job, settings)
        linear = all(tap.zero_text_gives_zero for tap in self.taps)
        if len(texts) == 2 and linear and not texts[0]["states"].any():
            texts = texts[1:]  # its logits are exactly 0, so that pass need not be run
        self.branches, self.text = len(texts), model.join(texts)
        self.known: dict[nn.Module, Tensor] = {}  # what layers have made of the text alone
        self.timestep, self.input_scale = first_input(job, settings.choices)

    def of_rows(self, rows: list[int]) -> Self:
        """For some of the batch's samples."""
        if rows == list(range(count := self.count)):
            return self
        part, inputs = copy(self), [b * count + row for b in range(self.branches) for row in rows]
        part.text = {name: x[inputs] for name, x in self.text.items()}
        part.known = {module: x[inputs] for module, x in self.known.items()}
        part.count, part.compile = len(rows), False  # each batch size would be compiled anew
        return part

    def read(self, x: Tensor, reader: TapReader) -> dict[nn.Module, Tensor]:
        """The pass itself, which is what `compile` compiles."""
        model = self.model
        return reader.read(lambda: model.denoise(x, self.timestep, self.text, self.sampling))

    def tapped(self, x: Tensor) -> dict[nn.Module, Tensor]:
        with TapReader(self.taps).hooked() as reader:
            if self.compile and x.requires_grad:  # a lone forward pass is not worth a second graph
                return call_compiled(AttentionReader.read, self, x, reader)
            with self.model.savings(self.known):
                return self.read(x, reader)

    def outputs(self, z: Tensor) -> dict[nn.Module, Tensor]:
        """What each tapped module gives for this unit noise."""

        def counted(x: Tensor) -> dict[nn.Module, Tensor]:
            inputs = x, self.text, self.sampling.attention, len(self.known)
            return self.model.tapped_pass(partial(self.tapped, x), self.taps, *inputs)

        return self.model.through(counted, torch.cat([z * self.input_scale] * self.branches))

    def factors(self, outputs: dict[nn.Module, Tensor]) -> list[tuple[Tensor, Tensor]]:
        """For each tap, the queries and keys whose product is Eq. 11's logits."""
        pairs = [guided_factors(*t.factors(outputs), self.scale, self.branches) for t in self.taps]
        if MASK not in self.text or self.taps[0].keys == self.layers[0].to_image.keys:
            return pairs
        # After Eq. 11, and the prompt's alone. Guiding masked logits would favour every word that
        # lies past the end of the negative prompt, by thousands.
        bias = mask_bias(self.text[MASK][-len(pairs[0][0]) :])
        return [with_bias(*pair, bias) for pair in pairs]

    def attention(self, z: Tensor) -> Iterator[Tensor]:
        """Eq. 11 at each tap, as (batch, heads, image positions, keys)."""
        return ((q @ k.mT).softmax(dim=-1) for q, k in self.factors(self.outputs(z)))

    def maps(self, z: Tensor) -> list[Tensor]:
        """The same, with the image positions as a grid: (batch, heads, height, width, keys)."""
        pairs, height = zip(self.layers, self.attention(z), strict=True), self.sampling.height
        return [torch.unflatten(x, 2, (math.ceil(height / layer.stride), -1)) for layer, x in pairs]


def reader_for(job: Job, guided: bool, places: Sequence[int] | None, to: str) -> AttentionReader:
    """Of the network's own logits, in the layers at these places."""
    job.needs("denoise", "layers")
    every, settings = job.model.layers(), Settings(cfg_aware=guided)
    if places is None:
        layers = three_layers(every, settings.choices.up_block)
    elif not (
        layers := [every[check_integer("A layer", i, -len(every), len(every) - 1)] for i in places]
    ):
        raise InputError("Name one layer or more.")
    taps = {
        "text": [layer.to_text for layer in layers],
        "image": [replace(layer.to_image, zero_text_gives_zero=False) for layer in layers],
    }
    return AttentionReader(job, settings, layers, choose("kind of attention", to, taps))
