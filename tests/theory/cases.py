"""Inputs that the theory's tests share."""

import torch
from hypothesis import strategies as st

from oracle_repro import load_prompts

# Each p-value falls below this by chance this often, over the choice of its fixed seed.
FALSE_ALARM = 1e-4

MINI_PROMPTS = [prompt.text for prompt in load_prompts("shapes")]

seeds = st.integers(0, 2**32 - 1)
angles = st.floats(1e-4, 1.5)


def powers_of_ten(low, high):
    return st.floats(low, high).map(lambda exponent: 10**exponent)


def gaussian(*shape, seed=0, dtype=torch.float64):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def dot(a, b):
    return (a * b).sum(dim=-1)


def norm(v):
    return v.double().norm(dim=-1)


@st.composite
def latents_and_gradients(draw, cosines=st.floats(-0.999, 0.999)):  # noqa: B008
    """Float64 rows, each with its own two lengths and its own cosine between z and g."""
    batch, dimension = draw(st.integers(1, 4)), draw(st.integers(2, 48))

    def column(values):
        drawn = draw(st.lists(values, min_size=batch, max_size=batch))
        return torch.tensor(drawn, dtype=torch.float64)[:, None]

    # Orthonormal pairs from a QR decomposition, which owes nothing to Eq. 13.
    radial, across = torch.linalg.qr(gaussian(batch, dimension, 2, seed=draw(seeds))).Q.unbind(-1)
    cosine = column(cosines)
    g = cosine * radial + (1 - cosine**2).sqrt() * across
    return radial * column(powers_of_ten(-2, 3)), g * column(powers_of_ten(-3, 3))


def rayleigh(matrix):
    """A smooth objective that meets Lemma 1, and is a sinusoid along every great circle."""
    return lambda z: dot(z @ matrix, z) / dot(z, z)


def order(errors):
    """The power of a parameter that errors fall with, when it is halved from one to the next."""
    return torch.log2(errors[-2].abs() / errors[-1].abs())
