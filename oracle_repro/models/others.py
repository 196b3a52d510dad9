"""Any other text-to-image pipeline. It can only be called, as the methods that sample do."""

from contextlib import suppress
from copy import copy, deepcopy
from functools import cache
from inspect import signature
from threading import get_ident
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from oracle_repro.errors import (
    MEMORY_ADVICE,
    InputError,
    UnsupportedPipelineError,
    explain_out_of_memory,
)
from oracle_repro.models.base import Conditioning, Model
from oracle_repro.models.inputs import explain_refusal
from oracle_repro.models.keywords import EachPrompt, Sampling
from oracle_repro.models.threads import in_turn, is_thread
from oracle_repro.models.traits import Traits
from oracle_repro.models.view import parameters_of

USUAL_SIDE = 1024
NEEDED = {"prompt", "latents", "generator", "height", "width", "num_inference_steps"}
OF_OTHER_TASKS = {"strength", "mask_image", "num_frames", "video", "num_videos_per_prompt"}

_FOUND: WeakKeyDictionary[nn.Module, dict[Any, "Found"]] = WeakKeyDictionary()


class Reached(Exception):
    """Ends a call at its denoiser."""


class Draws(TorchFunctionMode):
    """The noise that is drawn inside."""

    def __init__(self) -> None:
        self.seen: list[Tensor] = []
        self.is_unseeded = False  # some came from PyTorch's own generator

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func is torch.randn:
            self.seen.append(result.clone())
            self.is_unseeded |= (kwargs or {}).get("generator") is None
        return result


class Opening(NamedTuple):
    first_input: Tensor | None  # of the denoiser
    candidates: list[Tensor]  # the noise as it was drawn, and as the pipeline rearranged it
    is_unseeded: bool


class Found(NamedTuple):
    shape: tuple[int, ...]  # of one sample's latents
    is_unseeded: bool


def is_rearranged(x: Any, drawn: Tensor) -> bool:
    if not (isinstance(x, Tensor) and x.numel() == drawn.numel()):
        return False
    return torch.equal(*(each.flatten().to(drawn).sort().values for each in (x, drawn)))


class OtherPipeline(Model):
    encoder_names = ()
    half_precision = torch.bfloat16  # many newer models overflow in float16

    @classmethod
    def usual_traits(cls, kind: type) -> Traits:
        defaults = parameters_of(kind)
        steps, guidance = defaults["num_inference_steps"], defaults.get("guidance_scale")
        return Traits("other", steps or 50, float(guidance or 0))

    def guess(self) -> Traits:
        return self.usual_traits(type(self.pipe))

    def offers(self, part: str) -> bool:
        return False

    def lacks(self, part: str, sampling: Sampling) -> str:
        return (
            f"it works inside the model, and {self.pipeline_class} can only be sampled here; use "
            "best-of-n or zero-order, or write a family for it"
        )

    def encode(self, prompts: list[str], sampling: Sampling, guided: bool) -> list[Conditioning]:
        raise NotImplementedError

    def denoise(
        self, x: Tensor, timestep: Tensor, text: Conditioning, sampling: Sampling
    ) -> Tensor:
        raise NotImplementedError

    def adds_noise(self, sampling: Sampling) -> bool:
        return True  # or so it may

    def draws(self, sampling: Sampling) -> int:
        return sampling.num_inference_steps

    def is_unseeded(self, sampling: Sampling) -> bool:
        return self.found(sampling).is_unseeded

    def side_limits(self) -> tuple[int, int]:
        """Its image processor's factor also covers patches, to which it would round in silence."""
        config = getattr(getattr(self.pipe, "image_processor", None), "config", {})
        multiple, largest = super().side_limits()
        return max(multiple, config.get("vae_scale_factor", 1)), largest

    def checked(self, sampling: Sampling, prompts: int, copies: int) -> Sampling:
        if prompts > 1 and copies > 1:
            raise InputError(
                "Some pipelines mix up several prompts' images; in place of num_images_per_prompt, "
                "repeat each prompt in the list."
            )
        images, has_several = (
            sampling.get("control_image"),
            hasattr(getattr(self.pipe, "controlnet", None), "nets"),
        )
        if isinstance(images, list) and len(images) == prompts and not has_several:
            return sampling.changed(control_image=EachPrompt(images))
        return sampling

    @property
    def default_side(self) -> int:
        with suppress(AttributeError, TypeError):
            return int(self.parameters["height"] or super().default_side)
        return USUAL_SIDE

    def opening(self, sampling: Sampling, latents: Tensor | None = None) -> Opening:
        """One call of the pipeline, as far as its denoiser."""
        view, thread = copy(self.view), get_ident()
        inputs: list[Any] = []
        prepared: list[Any] = []

        def stop(module: nn.Module, args: Any, kwargs: Any) -> None:
            if is_thread(thread):
                inputs.extend(tree_leaves((args, kwargs)))
                raise Reached

        def prepare(*args: Any, **kwargs: Any) -> Any:
            result = self.view.prepare_latents(*args, **kwargs)
            prepared.extend(x.clone() for x in tree_leaves(result) if isinstance(x, Tensor))
            return result

        vars(view).update(scheduler=deepcopy(view.scheduler), prepare_latents=prepare)
        vars(view)["_progress_bar_config"] = {"disable": True}
        start = {"latents": latents, "generator": torch.Generator().manual_seed(0)}
        with (
            self.denoiser.register_forward_pre_hook(stop, with_kwargs=True),
            torch.random.fork_rng(devices=[]),
            Draws() as draws,
            suppress(Reached),
        ):
            view(prompt=None if sampling.is_embedded else ["a"], **start, **self.keywords(sampling))
        self.pipe.maybe_free_model_hooks()
        packed = [x for x in prepared if any(is_rearranged(x, drawn) for drawn in draws.seen)]
        return Opening(
            next(filter(torch.is_tensor, inputs), None), [*draws.seen, *packed], draws.is_unseeded
        )

    @in_turn
    def find(self, sampling: Sampling) -> Found:
        """Pipelines differ in whether they take their noise packed, and few check. The right form
        gives the denoiser the same input as the pipeline's own draw, and its opposite does not."""
        with explain_refusal(self), explain_out_of_memory("sampling", MEMORY_ADVICE):
            own = self.opening(sampling)

        def repeats(latents: Tensor) -> bool:
            x = self.opening(sampling, latents.to(self.device, copy=True)).first_input
            return x is not None and own.first_input is not None and x.equal(own.first_input)

        for latents in own.candidates:
            with suppress(IndexError, RuntimeError, TypeError, ValueError):
                if repeats(latents) and not repeats(-latents):
                    return Found(tuple(latents.shape[1:]), own.is_unseeded)
        raise UnsupportedPipelineError(
            f"The latents of {self.pipeline_class} do not set the noise that it starts from."
        )

    def found(self, sampling: Sampling) -> Found:
        known = _FOUND.setdefault(self.denoiser, {})
        if (
            key := (self.pipeline_class, sampling.height, sampling.width, *sampling.others)
        ) not in known:
            known[key] = self.find(sampling.of_rows([0]))
        return known[key]

    def latent_shape(self, sampling: Sampling) -> tuple[int, ...]:
        return self.found(sampling).shape


@cache
def family_for(kind: Any) -> type[Model] | None:
    """Of a pipeline class that no family knows, if it draws images from a prompt and `latents`."""
    if not (hasattr(kind, "register_modules") and "__call__" in dir(kind)):
        return None
    takes, parts = parameters_of(kind).keys(), signature(kind).parameters
    denoiser = next((name for name in ("transformer", "unet", "decoder") if name in parts), None)
    if not (denoiser and "scheduler" in parts and takes >= NEEDED) or takes & OF_OTHER_TASKS:
        return None
    own = {"pipeline_class": kind.__name__, "denoiser_name": denoiser, "__module__": __name__}
    return type(OtherPipeline.__name__, (OtherPipeline,), own)
