"""What every family does alike: holding a pipeline, and using its parts as its call does."""

from collections.abc import Callable, Sequence
from functools import cached_property
from inspect import signature
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from oracle_repro.devices import free_bytes
from oracle_repro.errors import UnsupportedPipelineError
from oracle_repro.models.gradients import refuse_broken_gradients
from oracle_repro.models.keywords import Sampling
from oracle_repro.models.operations import counted_once
from oracle_repro.models.schedulers import count_draws, draws_noise, started
from oracle_repro.models.taps import Tap
from oracle_repro.models.threads import own_view
from oracle_repro.plugins.ownership import is_built_in
from oracle_repro.precision import through

T = TypeVar("T")


def parameters_of(kind: Any) -> dict[str, Any]:
    """The keywords of a pipeline class's call, with their defaults."""
    every = list(signature(kind.__call__).parameters.values())[1:]
    named = (x for x in every if x.kind not in (x.VAR_KEYWORD, x.VAR_POSITIONAL))
    return {x.name: None if x.default is x.empty else x.default for x in named}


class View:
    denoiser_name: ClassVar[str]
    seeds_sampler: ClassVar[bool] = True  # the pipeline hands its generator to its scheduler

    def __init__(self, pipe: Any) -> None:
        for name in (self.denoiser_name, "scheduler"):
            if getattr(pipe, name) is None:
                raise UnsupportedPipelineError(f"The pipeline has no {name}; load it with one.")
        self.pipe, self.view = pipe, own_view(pipe)  # text goes through the view
        self.denoiser, self.vae = getattr(pipe, self.denoiser_name), getattr(pipe, "vae", None)
        self.parameters = parameters_of(type(pipe))
        self.free_bytes = free_bytes  # a dry run of the benchmark asks for another device's
        self.recomputed = False  # whether memory was too short to keep a pass's activations
        self.is_adapted = False  # whether a call's LoRA scale is in force
        self.blanked: list[str] = []  # the prompt of each image that the safety checker blanked
        self._differentiable: set[nn.Module] = set()

    @property
    def networks(self) -> list[Any]:
        """Those that `denoise` calls."""
        return [self.denoiser]

    @property
    def every_network(self) -> list[nn.Module]:
        """Those that drawing an image may call. `torch.compile` wraps one in another module."""
        parts = (getattr(self.vae, "decoder", None), *self.networks, *vars(self.pipe).values())
        found = (getattr(x, "_orig_mod", x) for x in parts if isinstance(x, nn.Module))
        return [network for network in dict.fromkeys(found) if network is not self.vae]

    @property
    def is_compiled(self) -> bool:
        """Whether any part of the pipeline goes through `torch.compile`."""
        parts = (part for part in vars(self.pipe).values() if isinstance(part, nn.Module))
        owners = (self.pipe, self.pipe.scheduler, *(x for part in parts for x in part.modules()))
        functions = (x for owner in owners for x in vars(owner).values() if callable(x))
        return any(hasattr(function, "_torchdynamo_orig_callable") for function in functions)

    def tapped_pass(self, work: Callable[[], T], taps: Sequence[Tap], *inputs: Any) -> T:
        """`work()`, which runs the denoiser on these inputs as far as the last tap."""
        places = hash(tuple(module for tap in taps for module in tap.modules))
        denoiser = getattr(self.denoiser, "_orig_mod", self.denoiser)
        # With a ControlNet or a user's family, `denoise` is more than the denoiser's pass.
        is_alone = not self.networks[1:] and is_built_in(type(self))
        return counted_once(denoiser if is_alone else None, (places, *inputs), work)

    @property
    def processors(self) -> list[Any]:
        return [x.processor for x in self.denoiser.modules() if hasattr(type(x), "set_processor")]

    @cached_property
    def device(self) -> torch.device:
        """Where the denoiser runs, which under offloading is not where its weights are."""
        return torch.device(self.pipe._execution_device)

    @cached_property
    def dtype(self) -> torch.dtype:
        """diffusers goes through all the modules to find it."""
        dtype: torch.dtype = self.denoiser.dtype
        return dtype

    def keywords(self, sampling: Sampling) -> dict[str, Any]:
        """For `pipe(...)`, which may lack some of the usual five."""
        return {name: value for name, value in sampling if name in self.parameters}

    def keyword(self, sampling: Sampling, name: str) -> Any:
        return sampling.get(name, self.parameters[name])

    @staticmethod
    def negatives(sampling: Sampling, count: int) -> list[str] | None:
        negative = sampling.negative_prompt
        return [negative] * count if isinstance(negative, str) else negative

    def encode_prompt(self, prompts: list[str], sampling: Sampling, guided: bool) -> Any:
        """The pipeline's own function of this name, with each keyword of the call that it takes."""
        takes = signature(self.view.encode_prompt).parameters
        given: dict[str, Any] = {name: None for name, x in takes.items() if x.default is x.empty}
        given |= self.parameters | dict(sampling)
        given |= {
            "prompt": None if sampling.is_embedded else prompts,
            "negative_prompt": self.negatives(sampling, len(prompts)),
            "do_classifier_free_guidance": guided,
            "num_images_per_prompt": 1,
            "device": self.device,
        }
        named = (name for name, x in takes.items() if name in given and x.kind != x.VAR_KEYWORD)
        return self.view.encode_prompt(**{name: given[name] for name in named})

    def scheduler_for(self, sampling: Sampling, **options: Any) -> Any:
        """A copy of the pipeline's scheduler, at its first step."""
        return started(self.pipe.scheduler, sampling, **options)

    def adds_noise(self, sampling: Sampling) -> bool:
        """Whether the sampler draws noise of its own."""
        return draws_noise(self.scheduler_for(sampling), sampling)

    def draws(self, sampling: Sampling) -> int:
        """How often the sampler draws from the call's generator."""
        return count_draws(self.scheduler_for(sampling), sampling) if self.seeds_sampler else 0

    def is_unseeded(self, sampling: Sampling) -> bool:
        """Whether it draws that from no generator of ours."""
        takes_one = "generator" in signature(self.pipe.scheduler.step).parameters
        return not (self.seeds_sampler and takes_one) and self.adds_noise(sampling)

    def first_step(self, sampling: Sampling) -> tuple[Tensor, float]:
        """The sampler's first timestep, and the factor from unit noise to the denoiser's input."""
        timestep = (scheduler := self.scheduler_for(sampling)).timesteps[0]
        if not hasattr(scheduler, "scale_model_input"):  # a flow scales nothing
            return timestep, 1.0
        start = torch.ones(1, dtype=torch.float64) * scheduler.init_noise_sigma
        return timestep, scheduler.scale_model_input(start, timestep).item()

    def has_room(self, device: torch.device, needed: int) -> bool:
        fits = self.free_bytes(device) > needed
        self.recomputed |= not fits
        return fits

    def recompute(self, on: bool) -> None:
        """Whether every backward pass recomputes its activations, in place of keeping them."""
        for network in filter(None, (*self.networks, self.vae)):
            if on and network._supports_gradient_checkpointing:
                network.enable_gradient_checkpointing()
            else:
                network.disable_gradient_checkpointing()

    def differentiating(self, x: Tensor, networks: Sequence[Any]) -> None:
        """If `x` wants a gradient, these networks must be able to give it."""
        if x.requires_grad and torch.is_grad_enabled():
            for network in (each for each in networks if each not in self._differentiable):
                refuse_broken_gradients(network, self.device)
                self._differentiable.add(network)

    def through(self, denoise: Callable[[Tensor], T], x: Tensor) -> T:
        """`denoise(x)` in the model's precision, with the right gradient or else a refusal."""
        self.differentiating(x, self.networks)
        return through(denoise, x, self.dtype)
