import numpy
import torch

from oracle_repro import spherical_step


def climb(job, steps=2, angle=0.03):
    """Turns the noise towards a preview that the model's scorer likes better."""
    noise = job.initial
    for _ in range(steps):
        score = job.score(job.preview(noise.requires_grad_()))
        (gradient,) = torch.autograd.grad(score.sum(), noise)
        noise = spherical_step(noise, gradient, angle)
    return noise


def brightness(images, prompts):
    return [numpy.asarray(image).mean() for image in images]
