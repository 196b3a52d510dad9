import numpy as np
import torch

from oracle_repro import oracle_noise
from oracle_repro.models.families import model_for
from oracle_repro.models.inputs import plan_sampling
from oracle_repro.models.sampling import sample_images
from tests.support.measures import PROMPT, SMALL


def test_an_ancestral_sampler_draws_what_the_seed_would_have_drawn(narrow):
    pipe = narrow("sdxl-turbo")
    sampling = dict(plan_sampling(model_for(pipe), num_inference_steps=4, **SMALL))
    (own,) = pipe(PROMPT, generator=torch.Generator().manual_seed(7), **sampling).images
    initial = oracle_noise(pipe, PROMPT, seed=7, steps=0, **sampling).initial
    for latents in (None, initial):
        assert np.array_equal(sample_images(pipe, [PROMPT], [7], sampling, latents)[0], own)
