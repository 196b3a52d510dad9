"""The interface that every family of pipelines has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from oracle_repro.models.keywords import FOLLOWED, LATE, OF_STEPS, Sampling
from oracle_repro.models.levels import Level, Predict, levels_of, output_kind_of
from oracle_repro.models.taps import Layer
from oracle_repro.models.text import Text
from oracle_repro.models.traits import DECLARED, Traits
from oracle_repro.models.view import View
from oracle_repro.precision import through

LARGEST_SIDE = 8192
# With these on, an image would have another size than its noise, or would depend on whether two
# packages for cleaning text happen to be installed.
SWITCHED_OFF = ("use_resolution_binning", "clean_caption")

Conditioning = dict[str, Tensor]  # one branch's text, batch first; "states" is what is attended to
MASK = "mask"  # in a conditioning: 0 at the text positions that the network ignores
STEP = "step"  # likewise: the number of the sampler's step, where that is known


class Model(View, ABC):
    """A view of a user's pipeline, made anew for each call. A subclass is a family.

    A family says what a pipeline is (`guess`), and how it encodes text and calls its denoiser. It
    must do both exactly as `pipe(...)` does, and must leave the pipeline as it is. A latent has the
    shape (batch, channels, height, width). If the pipeline takes it in another form, the family
    also gives `pack` and `unpack`. `text` and `layers` are optional; without them, the methods that
    read attention refuse the family.

    >>> class AuraFlow(Model):
    ...     pipeline_class, denoiser_name = "AuraFlowPipeline", "transformer"
    ...
    ...     def guess(self):
    ...         return Traits("auraflow", num_inference_steps=50, guidance_scale=3.5)
    ...
    ...     def encode(self, prompts, sampling, guided):
    ...         states, _, negative, _ = self.encode_prompt(prompts, sampling, guided)
    ...         return [{"states": x} for x in (negative, states) if x is not None]
    ...
    ...     def denoise(self, x, timestep, text, sampling):
    ...         time = (timestep / 1000).expand(len(x)).to(x)
    ...         return self.denoiser(x, text["states"], time).sample
    """

    pipeline_class: ClassVar[str]
    variants: ClassVar[tuple[str, ...]] = ()  # further classes, with a ControlNet or PAG
    encoder_names: ClassVar[tuple[str, ...]] = ("text_encoder",)  # those that a prompt needs
    # The pipeline's further keywords that `encode` and `denoise` obey. Given any other, the methods
    # that call those two refuse.
    follows: ClassVar[frozenset[str]] = frozenset()
    first_word: ClassVar[int] = 1  # its text position: 1 after a start token, or else 0
    guided_by: ClassVar[str] = "a guidance_scale above 1"  # what gives it an unconditional branch
    shares_negatives: ClassVar[bool] = False  # the pipeline takes one for a list of prompts
    widens_vae: ClassVar[bool] = False  # the pipeline decodes float16 latents in float32
    half_precision: ClassVar[torch.dtype] = torch.float16  # what the family is published to run in
    load_options: ClassVar[dict[str, Any]] = {}

    @abstractmethod
    def guess(self) -> Traits:
        """What a pipeline is that was not loaded by a name."""

    @abstractmethod
    def encode(self, prompts: list[str], sampling: Sampling, guided: bool) -> list[Conditioning]:
        """The unconditional text if `guided`, then the conditional."""

    @abstractmethod
    def denoise(
        self, x: Tensor, timestep: Tensor, text: Conditioning, sampling: Sampling
    ) -> Tensor:
        """The network's output, shaped as `x`. The timestep is one number, for the whole batch."""

    def text(self, sampling: Sampling) -> Text:
        """The prompt's tokens."""
        raise NotImplementedError

    def layers(self) -> list[Layer]:
        """Every layer in which the image attends to the text, in the order of a pass."""
        raise NotImplementedError

    def offers(self, part: str) -> bool:
        return getattr(type(self), part) is not getattr(Model, part)

    def lacks(self, part: str, sampling: Sampling) -> str | None:
        """Why a method cannot have "text", "layers", "denoise" or "steps", if it cannot. The last
        is sampling step by step."""
        if part != "steps" and not self.offers(part):
            return f"its family gives no {part}"
        if part == "text":
            return (
                "it reads the prompt's words, and got prompt_embeds"
                if sampling.is_embedded
                else None
            )
        if any("IPAdapter" in type(x).__name__ for x in self.processors):
            return "it cannot pass an image prompt to the denoiser; call unload_ip_adapter() first"
        followed = FOLLOWED | OF_STEPS | self.follows
        for name, value in sampling.others.items():
            is_harmless = (name in SWITCHED_OFF and not value) or (
                part != "steps" and LATE.fullmatch(name)
            )
            if name not in followed and not is_harmless:
                return f"it calls the denoiser itself, and cannot follow {name}"
        if part == "steps" and self.is_unseeded(sampling):
            return "the pipeline gives its sampler no generator, so no image can be drawn twice"
        return None

    def defaults(self, given: dict[str, Any]) -> dict[str, Any]:
        """The keywords of a call that gives only these."""
        traits, side, takes = self.traits, self.default_side, self.parameters
        negative = None if "negative_prompt_embeds" in given else takes.get("negative_prompt")
        return {
            "num_inference_steps": traits.num_inference_steps,
            "guidance_scale": traits.guidance_scale,
            "height": side,
            "width": side,
            "negative_prompt": negative,
        } | {name: False for name in SWITCHED_OFF if name in takes}

    def checked(self, sampling: Sampling, prompts: int, copies: int) -> Sampling:
        """To refuse keywords, or to put them into one form. A prompt has `copies` images."""
        return sampling

    @property
    def traits(self) -> Traits:
        if declared := DECLARED.get(self.denoiser):
            return declared
        # A miniature's tokenizer marks it, wherever its folder is kept.
        is_miniature = "known_words" in getattr(
            getattr(self.pipe, "tokenizer", None), "init_kwargs", ()
        )
        return self.guess().in_miniature() if is_miniature else self.guess()

    @property
    def default_side(self) -> int:
        size = getattr(self.pipe, "default_sample_size", None) or self.denoiser.config.sample_size
        return int(size * self.pipe.vae_scale_factor)

    def side_limits(self) -> tuple[int, int]:
        """What an image's sides must be a multiple of, and the largest that they can be."""
        return max(8, getattr(self.pipe, "vae_scale_factor", 8)), LARGEST_SIDE

    def latent_shape(self, sampling: Sampling) -> tuple[int, ...]:
        """Of one sample."""
        sides = (side // self.pipe.vae_scale_factor for side in (sampling.height, sampling.width))
        return self.denoiser.config.in_channels, *sides

    def pack(self, x: Tensor) -> Tensor:
        """Latents as the pipeline takes them in `latents=`."""
        return x

    def unpack(self, x: Tensor, sampling: Sampling) -> Tensor:
        return x

    def guidance(self, sampling: Sampling) -> float:
        """The scale of classifier-free guidance, or 1 if there is no unconditional branch."""
        return max(1.0, sampling.guidance_scale)

    def with_guidance(self, sampling: Sampling, scale: float) -> Sampling:
        return sampling.changed(guidance_scale=scale)

    @property
    def output_kind(self) -> str:
        """What the denoiser predicts: a key of `levels.OUTPUTS`."""
        return output_kind_of(self.pipe.scheduler)

    def levels(self, steps: int) -> list[Level]:
        return levels_of(self.pipe.scheduler, self.output_kind, steps)

    def savings(self, known: dict[nn.Module, Tensor]) -> AbstractContextManager[None]:
        """What the family can spare in a pass. `known` lasts for as long as the text does."""
        return nullcontext()

    def join(self, texts: Sequence[Conditioning]) -> Conditioning:
        """The branches as one batch, as the denoiser takes it."""
        return {
            key: torch.cat([t[key].to(self.device) for t in texts]).to(self.dtype)
            for key in texts[0]
        }

    def branch_predictor(
        self, prompts: list[str], sampling: Sampling, guided: bool
    ) -> Callable[[Tensor, float], tuple[Tensor, ...]]:
        """The network's output for each text that `encode` gives, in the latent's precision."""
        with torch.no_grad():
            texts = self.encode(prompts, sampling, guided)
        text = self.join(texts)

        def predict(x: Tensor, timestep: float) -> tuple[Tensor, ...]:
            time = torch.tensor(timestep, dtype=torch.float32, device=x.device)
            network = partial(self.denoise, timestep=time, text=text, sampling=sampling)
            output = self.through(network, torch.cat([x] * len(texts)))
            return output.to(x).chunk(len(texts))

        return predict

    def predictor(
        self, prompts: list[str], sampling: Sampling, guidance_scale: float | None = None
    ) -> Predict:
        """The network's guided output for these prompts, by default as sampling guides it."""
        if guidance_scale is not None:
            sampling = self.with_guidance(sampling, guidance_scale)
        outputs = self.branch_predictor(prompts, sampling, (scale := self.guidance(sampling)) > 1)
        return lambda x, timestep: guide(outputs(x, timestep), scale)

    def decode(self, clean: Tensor, sampling: Sampling) -> Tensor:
        """Pixels from 0 to 1, as (batch, 3, height, width)."""
        vae, config = self.pipe.vae, self.pipe.vae.config
        mean, spread = config.get("latents_mean"), config.get("latents_std")
        if mean is None or spread is None:
            mean, spread = config.get("shift_factor") or 0, 1
        else:
            mean, spread = (clean.new_tensor(values).view(-1, 1, 1) for values in (mean, spread))
        latents = clean * spread / config.scaling_factor + mean
        self.differentiating(latents, [vae])
        decoded: Tensor = through(lambda x: vae.decode(x).sample, latents, vae.dtype)
        return (decoded.to(clean) / 2 + 0.5).clamp(0, 1)


def guide(outputs: Sequence[Tensor], scale: float) -> Tensor:
    """Classifier-free guidance, if there are two branches."""
    return outputs[0].lerp(outputs[1], scale) if outputs[1:] else outputs[0]


def branches(encoded: Sequence[Tensor], guided: bool) -> list[Conditioning]:
    """Sort what a pipeline's `encode_prompt` returns into branches, unconditional first."""
    states, negative_states, pooled, negative_pooled = encoded
    pairs = [(negative_states, negative_pooled), (states, pooled)]
    return [{"states": s, "pooled": p} for s, p in pairs[-1 - guided :]]
