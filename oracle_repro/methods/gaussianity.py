"""A test of whether a method's noise still looks Gaussian."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn import functional

LEVEL = 0.01  # how often the test rejects noise that is Gaussian
PATCH = 4


def standard_scores(noise: Tensor) -> dict[str, float]:
    """Statistics of one sample, each with mean 0 and variance 1 if its entries are independent
    and standard normal. The first ones are means of Hermite polynomials, of variance k!."""
    z = noise.double().reshape(-1, *noise.shape[-2:])
    patches = PATCH * functional.avg_pool2d(z, PATCH) if min(z.shape[1:]) >= PATCH else z
    neighbours = z[:, 1:] * z[:, :-1], z[..., 1:] * z[..., :-1]
    terms = {
        "mean": z,
        "variance": (z**2 - 1) / math.sqrt(2),
        "skew": (z**3 - 3 * z) / math.sqrt(6),
        "tails": (z**4 - 6 * z**2 + 3) / math.sqrt(24),
        "correlation of neighbours": torch.cat([x.flatten() for x in neighbours]),
        "coarse structure": (patches**2 - 1) / math.sqrt(2),
    } | {f"mean of channel {number}": channel for number, channel in enumerate(z)}
    return {name: x.sum().item() / math.sqrt(max(x.numel(), 1)) for name, x in terms.items()}


class Gaussianity(NamedTuple):
    p: float  # corrected for the number of statistics
    statistic: str  # the one that is furthest out


def gaussianity(noises: Iterable[Tensor]) -> Gaussianity:
    """Tests a row's noises together, so it sees a shift that no single one would show."""
    samples = list(map(standard_scores, noises))
    scores = {name: np.array([each[name] for each in samples]) for name in samples[0]}
    count = len(samples)
    tails = {
        name: scipy.special.ndtr(-abs(x.sum()) / math.sqrt(count)) for name, x in scores.items()
    }
    # Noise that is scaled to one length has the right variance on average, but too exactly.
    spread = scores["variance"] @ scores["variance"]
    tails["spread of lengths"] = min(
        scipy.special.chdtr(count, spread), scipy.special.chdtrc(count, spread)
    )
    furthest = min(tails, key=lambda name: tails[name])
    return Gaussianity(min(1.0, 2 * len(tails) * float(tails[furthest])), furthest)
