"""Muon (Jordan et al. 2024): momentum, with each weight matrix's update made near-orthogonal.

`torch.optim.Muon` refuses convolution kernels and works in bfloat16, which most CPUs emulate.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95


def orthogonalise(matrices: Tensor) -> Tensor:
    """Five Newton–Schulz steps that move the singular values of (batch, m, n) towards 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    x: Tensor = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.7750 * gram) @ x
    return x


class Muon(torch.optim.Optimizer):
    """Updates are scaled to AdamW's usual size, so one learning rate serves both optimisers."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        # A group for each shape, so that its matrices are orthogonalised in one batch.
        by_shape = defaultdict(list)
        for parameter in parameters:
            by_shape[parameter.shape].append(parameter)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            parameters = group["params"]
            gradient = torch.stack([p.grad.flatten(1) for p in parameters])
            state = self.state[parameters[0]]
            state["momentum"] = MOMENTUM * state.get("momentum", 0) + gradient
            updates = orthogonalise(gradient + MOMENTUM * state["momentum"])
            size = 0.2 * max(updates.shape[1:]) ** 0.5
            for parameter, update in zip(parameters, updates, strict=True):
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(update.reshape(parameter.shape), alpha=group["lr"] * size)
