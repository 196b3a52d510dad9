"""Theorem 4: the distance from the Gaussian to the uniform law on the sphere of radius √D."""

import math

# Stirling's series for log(E|z| / √D): the coefficients of 1/D, 1/D³, 1/D⁵ and 1/D⁷.
STIRLING = (-1 / 4, 1 / 24, -1 / 20, 17 / 112)
SERIES_FROM = 40  # below, the series is too short; above, the log-gammas cancel


def log_norm_ratio(dimension: int) -> float:
    """The logarithm of E|z| / √D (Eq. 25)."""
    if dimension >= SERIES_FROM:
        return sum(c / float(dimension) ** (2 * k + 1) for k, c in enumerate(STIRLING))
    half = dimension / 2
    return math.lgamma(half + 0.5) - math.lgamma(half) - math.log(half) / 2


def squared_distance(dimension: int) -> float:
    """Eq. 23 and 24: 2D − 2√D · E|z|. The paper gives it as a bound; it is W₂² itself."""
    return -2 * dimension * math.expm1(log_norm_ratio(dimension))


def expansion(dimension: int) -> float:
    """The paper's ½ + O(1/D), one term further."""
    return 1 / 2 - 1 / (16 * dimension)


def relative_distance(dimension: int) -> float:
    """Eq. 26: W₂ / E|z|."""
    return math.sqrt(squared_distance(dimension) / dimension) / math.exp(log_norm_ratio(dimension))
