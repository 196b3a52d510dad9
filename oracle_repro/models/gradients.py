"""Refuses a network that runs well, but whose gradient would be absent or wrong."""

from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor

from oracle_repro.errors import UnsupportedPipelineError


def refuse_hooks(network: nn.Module) -> None:
    """diffusers' own hooks swap weights in place or skip layers, which spoils the backward pass."""
    for module in network.modules():
        if hooks := getattr(getattr(module, "_diffusers_hook", None), "hooks", None):
            raise UnsupportedPipelineError(
                f"Gradients cannot pass through diffusers' hook {next(iter(hooks))!r}; in place of "
                "group offloading, layerwise casting or a cache, use enable_model_cpu_offload()."
            )


def is_quantised(module: Any) -> bool:
    """A linear layer, but not PyTorch's own, and not an adapter around another."""
    if not hasattr(module, "in_features") or hasattr(module, "base_layer"):
        return False
    usual = Tensor, nn.Parameter, FakeTensor  # the last is that of a dry run
    return type(module) is not nn.Linear or type(module.weight) not in usual


def passes_gradient(layer: Any, device: torch.device, dtype: torch.dtype) -> bool:
    """Whether its gradient foretells the change between two inputs, as a linear map's does.

    Rounding the input cuts the gradient, or leaves only the part that passes through its scale.
    """
    x = torch.randn(2, layer.in_features, generator=torch.Generator().manual_seed(0))
    x = x.to(device, dtype).requires_grad_()
    with torch.enable_grad():
        if not (y := layer(x).float()).requires_grad:
            return False
        change = (y[1] - y[0]).detach()
        (gradient,) = torch.autograd.grad(y[0] @ change, x, materialize_grads=True)
    foretold = gradient[0].float() @ (x[1] - x[0]).detach().float()
    return bool((foretold - change @ change).abs() <= change @ change / 4)


def refuse_broken_gradients(network: Any, device: torch.device) -> None:
    refuse_hooks(network)
    for name, layer in network.named_modules():
        if is_quantised(layer):
            weight = next(layer.parameters(), None)  # offloading may keep it on the CPU
            place = device if weight is None or weight.is_meta else weight.device
            if not passes_gradient(layer, place, network.dtype):
                raise UnsupportedPipelineError(
                    f"No gradient passes the layer {name}, as happens where activations are "
                    "quantised; quantise only the weights, or use a method that needs no gradient, "
                    "such as best-of-n."
                )
