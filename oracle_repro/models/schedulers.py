"""Copies of a pipeline's scheduler, and what can be learned from one."""

import copy
import inspect
from collections.abc import Iterator
from typing import Any

import torch

from oracle_repro.errors import InputError
from oracle_repro.models.keywords import Sampling


def started(scheduler: Any, sampling: Sampling, **options: Any) -> Any:
    """A copy at its first step."""
    from diffusers.pipelines.stable_diffusion.pipeline_stable_diffusion import retrieve_timesteps

    scheduler = copy.deepcopy(scheduler)
    own = {name: sampling.get(name) for name in ("timesteps", "sigmas") if name in sampling.others}
    try:
        retrieve_timesteps(scheduler, sampling.num_inference_steps, **options | own)
        if not len(scheduler.timesteps):
            raise ValueError("They leave no step to take.")
    except (IndexError, TypeError, ValueError) as error:
        name = " and ".join(own) or "num_inference_steps"
        raise InputError(f"The scheduler refuses {name}: {error}") from error
    if hasattr(scheduler, "set_begin_index"):
        scheduler.set_begin_index(0)
    return scheduler


def flow_shift(scheduler: Any, patches: int, largest: float) -> float:
    """μ, by which a flow spends more of its steps on high noise the larger the image is."""
    from diffusers.pipelines.flux.pipeline_flux import calculate_shift

    config = scheduler.config
    sizes = config.get("base_image_seq_len", 256), config.get("max_image_seq_len", 4096)
    shifts = config.get("base_shift", 0.5), config.get("max_shift", largest)
    return float(calculate_shift(patches, *sizes, *shifts))


def step_keywords(scheduler: Any, sampling: Sampling, generator: Any) -> dict[str, Any]:
    takes = inspect.signature(scheduler.step).parameters
    given = {"generator": generator, "eta": sampling.get("eta", 0.0)}
    return {name: value for name, value in given.items() if name in takes}


def on_zeros(scheduler: Any, sampling: Sampling) -> Iterator[tuple[bool, bool]]:
    """For each step: whether it added noise, and whether it drew any. It uses the scheduler up."""
    x, generator = torch.zeros(1, 4, 2, 2), torch.Generator().manual_seed(0)
    extra = step_keywords(scheduler, sampling, generator)
    for timestep in scheduler.timesteps:
        before = generator.get_state()
        if hasattr(scheduler, "scale_model_input"):
            scheduler.scale_model_input(x, timestep)
        added = scheduler.step(x, timestep, x, **extra).prev_sample
        yield bool(added.any()), not before.equal(generator.get_state())


def draws_noise(scheduler: Any, sampling: Sampling) -> bool:
    with torch.random.fork_rng(devices=[]):  # a scheduler may take no generator
        return any(added for added, _ in on_zeros(scheduler, sampling))


def count_draws(scheduler: Any, sampling: Sampling) -> int:
    with torch.random.fork_rng(devices=[]):
        return sum(drew for _, drew in on_zeros(scheduler, sampling))
