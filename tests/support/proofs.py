"""The two proofs that every family and every keyword gets."""

import numpy as np
import pytest
import torch

from oracle_repro import oracle_noise
from oracle_repro.methods.calls import make_job
from oracle_repro.models.borrow import borrowed
from tests.support import first_step
from tests.support.measures import SMALL, step_error


def check_oracle(pipe, prompt, scale, settings=None, **keywords):
    """One step of Oracle against the gradient of the pipeline's own first step."""
    own = {"seed": 1, "eta": 0.02, "steps": 1} | (settings or {})
    noise = oracle_noise(pipe, prompt, **own, sampling=SMALL | keywords)
    weights = noise.token_weights.double()
    objective = first_step.objective(pipe, prompt, weights, scale, **noise.sampling)
    value = objective(z := noise.initial.clone().requires_grad_())
    g, z = torch.autograd.grad(value, z)[0].flatten(1), z.detach().flatten(1)
    norm = z.norm(dim=1, keepdim=True)
    g = g - (g * z).sum(dim=1, keepdim=True) / norm**2 * z  # Eq. 13
    expected = z * np.cos(0.02) + norm * g / g.norm(dim=1, keepdim=True) * np.sin(0.02)  # Eq. 14
    assert noise.objective[0].sum().item() == pytest.approx(value.item(), rel=1e-6)
    assert step_error(noise.latents.flatten(1), expected, z) < 1e-5
    return noise


def check_sampler(pipe, prompt, **keywords):
    """Our stepwise sampler, our call of the pipeline and the user's call draw the same images."""
    job = make_job(pipe, prompt, 3, **SMALL | {"num_inference_steps": 3} | keywords)
    with borrowed(job.model, job.sampling):
        (path := job.trajectory()).step(1)
        last = path.select([len(job.initial) - 1]).finish()
        stepwise, called = np.array(path.finish(), int), np.array(job.images(job.initial), int)
    noise = job.result(job.initial, job.initial)
    generators = {"generator": [g.clone_state() for g in job.generators]}
    own = np.array(pipe(prompt, latents=noise["latents"], **noise["keywords"], **generators).images)
    assert own.std() > 1
    # Another size of batch rounds in another way, which can tip a byte.
    assert max(abs(x).max() for x in (stepwise - own, called - own, last - called[-1])) <= 1
    return own
