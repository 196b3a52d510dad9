"""§4.2.2's claim that the result is still a sample of N(0, I), and tests that can reject it.

Each test returns a p-value that is exact, or conservative, for independent Gaussian rows.
"""

import math

from scipy import stats
from torch import Tensor


def mean_shift(dimension: int, eta: float, steps: int) -> float:
    """How far Eq. 14 moves the mean along a linear objective's direction, in standard deviations.

    This is its value for a large D, where a sample starts at right angles to that direction.
    """
    return math.sqrt(dimension) * math.sin(steps * eta)


def norm_p_value(z: Tensor) -> float:
    """Kolmogorov–Smirnov: do the squared norms follow χ² with D degrees of freedom?"""
    squares = z.double().square().sum(dim=-1).cpu()
    return float(stats.kstest(squares, stats.chi2(z.shape[1]).cdf).pvalue)


def mean_p_value(z: Tensor) -> float:
    """Is the mean zero? n·|mean|² follows the same χ². This needs no knowledge of the objective."""
    statistic = len(z) * z.double().mean(dim=0).square().sum().item()
    return float(stats.chi2.sf(statistic, z.shape[1]))


def objective_p_value(values: Tensor, gaussian_values: Tensor) -> float:
    """Mann–Whitney: is an objective larger on these latents than on other, Gaussian ones?"""
    samples = (values.cpu(), gaussian_values.cpu())
    return float(stats.mannwhitneyu(*samples, alternative="greater", method="exact").pvalue)
