"""The interface that every family of pipelines has."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from oracle_repro.devices import free_bytes
from oracle_repro.errors import InputError, UnsupportedPipelineError, check_integer
from oracle_repro.models.levels import Level, Predict, levels_of, output_kind_of
from oracle_repro.models.taps import Layer
from oracle_repro.models.text import Text
from oracle_repro.models.threads import own_view
from oracle_repro.models.traits import DECLARED, Sampling, Traits
from oracle_repro.precision import through

LARGEST_SIDE = 8192

Conditioning = dict[str, Tensor]  # one branch's text, batch first; "states" is what is attended to


class Model(ABC):
    """A view of a user's pipeline, made anew for each call. A subclass is a family.

    A family says what a pipeline is (`guess`), and how it encodes text and calls its denoiser. It
    must do both exactly as `pipe(...)` does, and must leave the pipeline as it is. A latent has the
    shape (batch, *latent_shape), as the pipeline takes it in `latents=`. A family that packs its
    latents gives the packed shape there, and unpacks them in `decode`. `text` and `layers` are
    optional; without them, the methods that read attention refuse the family.

    >>> class StableDiffusion(Model):
    ...     pipeline_class, denoiser_name = "StableDiffusionPipeline", "unet"
    ...
    ...     def guess(self):
    ...         return Traits("sd", num_inference_steps=50, guidance_scale=7.5)
    ...
    ...     def encode(self, prompts, negatives, guided):
    ...         both = self.view.encode_prompt(prompts, self.device, 1, guided, negatives)
    ...         return [{"states": states} for states in both[::-1] if states is not None]
    ...
    ...     def denoise(self, x, timestep, text, sampling):
    ...         return self.denoiser(x, timestep, text["states"]).sample
    """

    pipeline_class: ClassVar[str]
    denoiser_name: ClassVar[str]
    encoder_names: ClassVar[tuple[str, ...]] = ("text_encoder",)  # those that it cannot do without
    half_precision: ClassVar[torch.dtype] = torch.float16  # what the family is published to run in
    load_options: ClassVar[dict[str, Any]] = {}

    def __init__(self, pipe: Any) -> None:
        for name in (self.denoiser_name, *self.encoder_names, "scheduler"):
            if getattr(pipe, name) is None:
                raise UnsupportedPipelineError(f"The pipeline has no {name}; load it with one.")
        self.pipe, self.view = pipe, own_view(pipe)  # text goes through the view
        self.denoiser = getattr(pipe, self.denoiser_name)
        self.free_bytes = free_bytes  # a dry run of the benchmark asks for another device's
        self.recomputed = False  # whether memory was too short to keep a pass's activations

    @abstractmethod
    def guess(self) -> Traits:
        """What a pipeline is that was not loaded by a name."""

    @abstractmethod
    def encode(
        self, prompts: list[str], negatives: list[str] | None, guided: bool
    ) -> list[Conditioning]:
        """The unconditional text if `guided`, then the conditional."""

    @abstractmethod
    def denoise(
        self, x: Tensor, timestep: Tensor, text: Conditioning, sampling: Sampling
    ) -> Tensor:
        """The network's output, shaped as `x`. The timestep is one number, for the whole batch."""

    @property
    def text(self) -> Text:
        """The prompt's tokens."""
        raise NotImplementedError

    def layers(self) -> list[Layer]:
        """Every layer in which the image attends to the text, in the order of a pass."""
        raise NotImplementedError

    def offers(self, capability: str) -> bool:
        return getattr(type(self), capability) is not getattr(Model, capability)

    @property
    def traits(self) -> Traits:
        if declared := DECLARED.get(self.denoiser):
            return declared
        # A miniature's tokenizer marks it, wherever its folder is kept.
        is_miniature = "known_words" in self.pipe.tokenizer.init_kwargs
        return self.guess().in_miniature() if is_miniature else self.guess()

    @cached_property
    def device(self) -> torch.device:
        """Where the denoiser runs, which under offloading is not where its weights are."""
        return torch.device(self.pipe._execution_device)

    @property
    def dtype(self) -> torch.dtype:
        dtype: torch.dtype = self.denoiser.dtype
        return dtype

    @property
    def default_side(self) -> int:
        size = getattr(self.pipe, "default_sample_size", self.denoiser.config.sample_size)
        return int(size * self.pipe.vae_scale_factor)

    def side_limits(self) -> tuple[int, int]:
        """What an image's sides must be a multiple of, and the largest that they can be."""
        return max(8, self.pipe.vae_scale_factor), LARGEST_SIDE

    def latent_shape(self, height: int, width: int) -> tuple[int, ...]:
        multiple, largest = self.side_limits()
        for name, side in [("height", height), ("width", width)]:
            if check_integer(name, side, multiple, min(largest, LARGEST_SIDE)) % multiple:
                raise InputError(f"{name} must be a multiple of {multiple}, not {side}.")
        factor = self.pipe.vae_scale_factor
        return self.denoiser.config.in_channels, height // factor, width // factor

    def guides(self, guidance_scale: float) -> bool:
        """Whether sampling at this scale has an unconditional branch."""
        return guidance_scale > 1

    @property
    def output_kind(self) -> str:
        """What the denoiser predicts: a key of `levels.OUTPUTS`."""
        return output_kind_of(self.pipe.scheduler)

    def levels(self, steps: int) -> list[Level]:
        return levels_of(self.pipe.scheduler, self.output_kind, steps)

    def scheduler_for(self, sampling: Sampling, **options: Any) -> Any:
        """A copy of the pipeline's scheduler, at its first step."""
        scheduler = copy.deepcopy(self.pipe.scheduler)
        try:
            scheduler.set_timesteps(sampling.num_inference_steps, **options)
        except ValueError as error:
            raise InputError(f"The scheduler refuses num_inference_steps: {error}") from error
        if hasattr(scheduler, "set_begin_index"):
            scheduler.set_begin_index(0)
        return scheduler

    def first_step(self, sampling: Sampling) -> tuple[Tensor, float]:
        """The sampler's first timestep, and the factor from unit noise to the denoiser's input."""
        timestep = (scheduler := self.scheduler_for(sampling)).timesteps[0]
        if not hasattr(scheduler, "scale_model_input"):  # a flow scales nothing
            return timestep, 1.0
        start = torch.ones(1, dtype=torch.float64) * scheduler.init_noise_sigma
        return timestep, scheduler.scale_model_input(start, timestep).item()

    def savings(self, known: dict[nn.Module, Tensor]) -> AbstractContextManager[None]:
        """What the family can spare in a pass. `known` lasts for as long as the text does."""
        return nullcontext()

    def recompute(self, on: bool) -> None:
        """Whether every backward pass recomputes its activations, in place of keeping them."""
        for network in filter(None, (self.denoiser, self.pipe.vae)):
            if on:
                network.enable_gradient_checkpointing()
            else:
                network.disable_gradient_checkpointing()

    def join(self, texts: Sequence[Conditioning]) -> Conditioning:
        """The branches as one batch, as the denoiser takes it."""
        return {key: torch.cat([t[key] for t in texts]).to(self.dtype) for key in texts[0]}

    def branch_predictor(
        self, prompts: list[str], sampling: Sampling, guided: bool
    ) -> Callable[[Tensor, float], tuple[Tensor, ...]]:
        """The network's output for each text that `encode` gives, in the latent's precision."""
        with torch.no_grad():
            texts = self.encode(prompts, sampling.negatives(len(prompts)), guided)
        text = self.join(texts)

        def predict(x: Tensor, timestep: float) -> tuple[Tensor, ...]:
            time = torch.tensor(timestep, dtype=torch.float32, device=x.device)
            network = partial(self.denoise, timestep=time, text=text, sampling=sampling)
            output = through(network, torch.cat([x] * len(texts)), self.dtype)
            return output.to(x).chunk(len(texts))

        return predict

    def predictor(self, prompts: list[str], sampling: Sampling, guidance_scale: float) -> Predict:
        """The network's guided output for these prompts."""
        sampling = sampling.model_copy(update={"guidance_scale": guidance_scale})
        outputs = self.branch_predictor(prompts, sampling, self.guides(guidance_scale))
        return lambda x, timestep: guide(outputs(x, timestep), guidance_scale)

    def decode(self, clean: Tensor, sampling: Sampling) -> Tensor:
        """Pixels from 0 to 1, as (batch, 3, height, width)."""
        vae, config = self.pipe.vae, self.pipe.vae.config
        mean, spread = config.get("latents_mean"), config.get("latents_std")
        if mean is None or spread is None:
            mean, spread = config.get("shift_factor") or 0, 1
        else:
            mean, spread = (clean.new_tensor(values).view(-1, 1, 1) for values in (mean, spread))
        latents = clean * spread / config.scaling_factor + mean
        decoded: Tensor = through(lambda x: vae.decode(x).sample, latents, vae.dtype)
        return (decoded.to(clean) / 2 + 0.5).clamp(0, 1)


def guide(outputs: Sequence[Tensor], scale: float) -> Tensor:
    """Classifier-free guidance, if there are two branches."""
    return outputs[0].lerp(outputs[1], scale) if outputs[1:] else outputs[0]


def branches(encoded: Sequence[Tensor | None]) -> list[Conditioning]:
    """Sort what a pipeline's `encode_prompt` returns into branches, unconditional first."""
    states, negative_states, pooled, negative_pooled = encoded
    pairs = [(negative_states, negative_pooled), (states, pooled)]
    return [{"states": s, "pooled": p} for s, p in pairs if s is not None and p is not None]
