"""Makes a user's pipeline differentiable for a while, and hands it back as it was."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from oracle_repro.models.base import Model
from oracle_repro.models.keywords import Sampling
from oracle_repro.models.threads import TURN
from oracle_repro.precision import without_autocast


def ordinary(tensor: Tensor) -> Tensor:
    """The same memory as a tensor made in inference mode, in a form that autograd accepts."""
    alias = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return alias.set_(
        tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )


@contextmanager
def frozen(network: nn.Module) -> Iterator[None]:
    """Without gradients for the weights, the forward pass keeps about half as much."""

    def thaw(module: nn.Module, name: str) -> None:
        getattr(module, name).requires_grad_(True)  # by name: offloading replaces parameters

    with ExitStack() as undo:
        for module in network.modules():
            for name, weight in list(module.named_parameters(recurse=False)):
                if weight.is_inference():
                    undo.callback(setattr, module, name, weight)
                    setattr(module, name, nn.Parameter(ordinary(weight), requires_grad=False))
                elif weight.requires_grad:
                    undo.callback(thaw, module, name)
                    weight.requires_grad_(False)
        yield


@contextmanager
def without_dropout(*networks: nn.Module) -> Iterator[None]:
    """A newly added adapter is in training mode, even in a network that is not."""
    training = [module for network in networks for module in network.modules() if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True


@contextmanager
def adapted(model: Model, sampling: Sampling | None) -> Iterator[None]:
    """With the call's LoRA scale. diffusers would scale for one forward pass at a time, and a block
    that is recomputed in the backward pass would then run with the wrong scale."""
    scale = sampling.lora_scale if sampling and model.offers("denoise") else 1
    with ExitStack() as undo:
        if scale != 1 and not model.is_adapted:
            undo.callback(setattr, model, "is_adapted", False)
            model.is_adapted = True
            modules = (
                m for network in (model.denoiser, *encoders(model)) for m in network.modules()
            )
            for layer in (module for module in modules if hasattr(module, "scale_layer")):
                undo.callback(layer.scaling.update, dict(layer.scaling))  # dividing would round
                layer.scale_layer(scale)
        yield


def encoders(model: Model) -> list[Any]:
    found = (getattr(model.pipe, name) for name in model.encoder_names)
    return [encoder for encoder in found if encoder is not None]


@contextmanager
def borrowed(model: Model, sampling: Sampling | None = None) -> Iterator[None]:
    """Gradients are off inside, but can be switched on whatever mode the caller is in."""
    with TURN, ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(without_autocast(model.device))  # logits need float32
        # A compiled network does not see new hooks, and cannot be stopped half way.
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        # As at the end of a pipeline call, offloaded models go back to the CPU.
        stack.callback(model.pipe.maybe_free_model_hooks)
        for network in model.networks:
            stack.enter_context(frozen(network))
        stack.enter_context(without_dropout(*model.networks, *encoders(model)))
        stack.enter_context(adapted(model, sampling))
        yield


@contextmanager
def differentiable_vae(model: Model) -> Iterator[None]:
    """SDXL's VAE overflows in float16, so it is widened for a while, as the pipeline does it."""
    with ExitStack() as stack:
        stack.enter_context(frozen(vae := model.pipe.vae))
        if model.widens_vae and vae.dtype == torch.float16 and vae.config.force_upcast:
            stack.callback(nn.Module.half, vae)
            nn.Module.float(vae)
        yield
