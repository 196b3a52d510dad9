"""The updates of the latent. Each acts on (batch, D) rows, one sample a row."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from oracle_repro.errors import InputError, NonFiniteGradientError

Update = Callable[[Tensor, Tensor, float], Tensor]  # (z, gradient, eta) to the next z


def length(v: Tensor) -> Tensor:
    # `sum` adds pairwise; in float32 it is far closer than `norm` over 10⁵ terms on a CPU.
    return v.square().sum(dim=-1, keepdim=True).sqrt()


def direction(v: Tensor) -> Tensor:
    """Rows of length 1; a zero row stays zero."""
    largest = v.abs().amax(dim=-1, keepdim=True)
    v = v / largest.where(largest > 0, 1)  # so that squaring neither overflows nor underflows
    return v / length(v).clamp(min=1)


def angle_between(a: Tensor, b: Tensor) -> Tensor:
    """In radians. Unlike the arccosine, this is accurate for small angles."""
    u, v = direction(a), direction(b)
    return 2 * torch.atan2(length(u - v), length(u + v))[..., 0]


def turns(initial: Tensor, result: Tensor) -> list[float]:
    """The angle of each sample of a batch, in any shape and precision."""
    return angle_between(*(z.cpu().double().flatten(1) for z in (initial, result))).tolist()


def tangent(z: Tensor, g: Tensor) -> Tensor:
    """Eq. 13: the part of `g` that is orthogonal to `z`."""
    return g - (z * g).sum(dim=-1, keepdim=True) / z.square().sum(dim=-1, keepdim=True) * z


def geodesic_step(z: Tensor, g: Tensor, eta: float | Tensor) -> Tensor:
    """Eq. 14: turn `z` towards `g` by the angle `eta`. Without a tangent, `z` stays as it is.

    Eq. 22 is a different update: it turns by eta * |g⊥| / |z|. A column of angles gives each row
    its own.
    """
    # Projecting twice removes the radial rounding error that a nearly radial `g` leaves behind.
    g_perp = tangent(z, tangent(z, direction(g)))
    cos, sin = (eta.cos(), eta.sin()) if isinstance(eta, Tensor) else (math.cos(eta), math.sin(eta))
    turned = z * cos + length(z) * direction(g_perp) * sin
    return turned.where(length(g_perp) > 4 * torch.finfo(z.dtype).eps, z)


@torch.no_grad()
def spherical_step(noise: Tensor, towards: Tensor, angle: float | Tensor) -> Tensor:
    """Turn each sample of a batch by `angle` radians along its sphere, keeping its length (Eq. 14).

    `towards` has the shape of `noise`, and is usually the gradient of what should rise. Only its
    direction counts. `angle` is one number, or a tensor with one for each sample.
    """
    if towards.shape != noise.shape:
        shapes = tuple(noise.shape), tuple(towards.shape)
        raise InputError("towards must have the noise's shape {}, not {}.".format(*shapes))
    if not towards.isfinite().all():  # or the noise would stay as it is, in silence
        raise NonFiniteGradientError("The direction of a spherical step is NaN or infinite.")
    z = noise.flatten(1).to(torch.promote_types(noise.dtype, torch.float32))
    angles = torch.as_tensor(angle).to(z).reshape(-1, 1)
    return geodesic_step(z, towards.flatten(1).to(z), angles).view(noise.shape)


def within_angle(z: Tensor, centre: Tensor, most: float) -> Tensor:
    """The point nearest `z` on its sphere that is at most this angle from `centre`."""
    beyond = angle_between(z, centre)[..., None] > most
    return geodesic_step(centre, z - centre, most).where(beyond, z)


def matched_euclidean_step(z: Tensor, g: Tensor, eta: float) -> Tensor:
    """A straight step along `g`, as long as the arc of Eq. 14."""
    return z + eta * length(z) * direction(g)


def euclidean_step(z: Tensor, g: Tensor, eta: float) -> Tensor:
    """Theorem 2's unconstrained step. Here `eta` is a learning rate, not an angle."""
    return z + eta * g


UPDATES: dict[str, Update] = {
    "geodesic": geodesic_step,
    "euclidean": matched_euclidean_step,
    "euclidean-raw": euclidean_step,
}
