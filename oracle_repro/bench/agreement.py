"""Whether the two versions give the same, and how far half precision is from float32."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from oracle_repro.bench.timing import Measured
from oracle_repro.devices import DTYPES
from oracle_repro.methods.job import Job
from oracle_repro.methods.oracle.attention import AttentionObjective
from oracle_repro.methods.oracle.loop import value_and_gradient
from oracle_repro.methods.oracle.settings import Settings
from oracle_repro.methods.sphere import angle_between, tangent
from oracle_repro.models.borrow import borrowed
from oracle_repro.models.families import model_for

# The largest relative differences that are put down to rounding. The objective is a long sum, in
# which rounding cancels, so it is the sharpest check.
EXACT = {"token_weights": 1e-3, "objective": 1e-5, "gradient": 1e-3}
TOLERANCES = {
    torch.float16: {"token_weights": 0.02, "objective": 1e-3, "gradient": 0.1},
    torch.bfloat16: {"token_weights": 0.1, "objective": 5e-3, "gradient": 0.3},
}


def difference(ours: Tensor, plain: Tensor) -> float | None:
    """Relative to the plain version's length. None where that is no number."""
    ratio = ((ours.double() - plain.double()).norm() / plain.double().norm()).item()
    return ratio if math.isfinite(ratio) else None


def agreement(job: Job, ours: Measured, plain: Measured) -> dict[str, Any]:
    checked = {
        "token_weights": difference(ours.token_weights, plain.token_weights),
        "objective": difference(ours.value, plain.value),
        "gradient": difference(ours.gradient, plain.gradient),
    }
    tolerances, start = TOLERANCES.get(job.model.dtype, EXACT), job.initial.cpu()
    return checked | {
        # Shown, but not checked: the loop can amplify rounding.
        "latents": difference(ours.latents - start, plain.latents - start),
        "tolerances": tolerances,
        "agree": all(x is not None and x <= tolerances[name] for name, x in checked.items()),
    }


def precisions(job: Job, settings: Settings) -> dict[str, float | None]:
    """The cosine between each half precision's step and float32's, or None if it overflows.

    The denoiser is cast in place, to spare memory, so this must be the last use of it.
    """
    steps = {}
    for name in ("float32", "float16", "bfloat16"):  # each loses more digits than the one before
        nn.Module.to(job.model.denoiser, DTYPES[name])
        job = replace(job, model=model_for(job.model.pipe))  # a view keeps the dtype that it found
        with borrowed(job.model):
            objective = AttentionObjective(job, settings)
            gradient = value_and_gradient(objective, z := job.initial.float())[1]
        steps[name] = tangent(z.cpu().double().flatten(1), gradient.cpu().double().flatten(1))
    exact = steps.pop("float32")
    cosines = {name: angle_between(step, exact).cos().item() for name, step in steps.items()}
    return {name: cosine if math.isfinite(cosine) else None for name, cosine in cosines.items()}
