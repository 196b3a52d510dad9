"""Shared inputs, and ways to compare two results."""

import torch

PROMPT = "a red cat eating lasagna"
SMALL = {"height": 64, "width": 96}  # not square, so that swapped sides show


def angle(a, b):
    """In radians, for each sample."""
    a, b = (torch.nn.functional.normalize(x.cpu().double().flatten(1)) for x in (a, b))
    return 2 * torch.atan2((a - b).norm(dim=1), (a + b).norm(dim=1))


def step_error(latents, expected, initial):
    """The error as a share of the distance moved: beside the latent, any step looks right."""
    latents, expected, initial = (x.cpu().double() for x in (latents, expected, initial))
    return float((latents - expected).norm() / (expected - initial).norm())
