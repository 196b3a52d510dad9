"""The training loop that every network shares: seeded, and resumable at any checkpoint."""

import logging
import random
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from oracle_repro.errors import InputError
from oracle_repro.miniature.training.muon import Muon

log = logging.getLogger(__name__)

CHECKPOINT_EVERY = 250


@dataclass(frozen=True)
class Recipe:
    steps: int
    batch_size: int
    learning_rate: float
    seed: int = 0


def rate_factor(step: int, steps: int) -> float:
    """Warm up, hold, then fall to zero, which does the work of averaging the weights."""
    return min((step + 1) / 50, 1.0, (steps - step) / (0.6 * steps))


def make_optimisers(model: nn.Module) -> list[torch.optim.Optimizer]:
    """Muon for the hidden layers' matrices, AdamW for the rest."""
    layers = [m for m in model.modules() if isinstance(m, nn.Linear | nn.Conv2d)]
    matrices = [m.weight for m in layers if min(m.weight.shape[:2]) >= 8]
    others = [p for p in model.parameters() if not any(p is m for m in matrices)]
    return [
        Muon(matrices, lr=0.0, weight_decay=0.02),
        torch.optim.AdamW(others, lr=0.0, betas=(0.9, 0.99), weight_decay=0.0, fused=True),
    ]


def fit(
    model: nn.Module, loss: Callable[[random.Random], Tensor], recipe: Recipe, checkpoint: Path
) -> None:
    """Minimise `loss`, which draws its own batch. Each step has its own seed, so a run that
    resumes from `checkpoint` ends with the same weights as one that was never stopped."""
    optimisers = make_optimisers(model)
    done = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        if saved["recipe"] != asdict(recipe):
            raise InputError(f"{checkpoint} is from another recipe; train in a new folder.")
        done = saved["done"]
        model.load_state_dict(saved["model"])
        for optimiser, state in zip(optimisers, saved["optimisers"], strict=True):
            optimiser.load_state_dict(state)

    model.train()
    started, recent = time.perf_counter(), []
    for step in range(done, recipe.steps):
        rng = random.Random(f"{recipe.seed} {step}")
        torch.manual_seed(rng.getrandbits(32))
        model.zero_grad()
        value = loss(rng)
        torch.autograd.backward(value)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, error_if_nonfinite=True)
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = recipe.learning_rate * rate_factor(step, recipe.steps)
            optimiser.step()
        recent.append(value.item())

        if (step + 1) % CHECKPOINT_EVERY == 0 or step + 1 == recipe.steps:
            state = {
                "recipe": asdict(recipe),
                "done": step + 1,
                "model": model.state_dict(),
                "optimisers": [optimiser.state_dict() for optimiser in optimisers],
            }
            checkpoint.parent.mkdir(parents=True, exist_ok=True)
            partial = checkpoint.with_suffix(".partial")
            torch.save(state, partial)
            partial.replace(checkpoint)
            mean, seconds = sum(recent) / len(recent), time.perf_counter() - started
            log.info("step %d of %d, loss %.5f, %.0f s", step + 1, recipe.steps, mean, seconds)
            recent.clear()
    model.eval()
