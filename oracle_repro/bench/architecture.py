"""What is benchmarked without its weights: an architecture, and its skeleton."""

import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from oracle_repro.bench.counting import Count, Tally
from oracle_repro.bench.plain import PlainObjective
from oracle_repro.methods.job import Job
from oracle_repro.methods.oracle.attention import AttentionObjective
from oracle_repro.methods.oracle.loop import value_and_gradient
from oracle_repro.methods.oracle.settings import Settings
from oracle_repro.models.architecture import Architecture
from oracle_repro.models.base import Model
from oracle_repro.models.borrow import borrowed
from oracle_repro.models.keywords import Sampling
from oracle_repro.prompts.prompt import Prompt

__all__ = ["Architecture", "Skeleton"]

# A text encoder of the right width and next to no weights, in CLIP's terms and in T5's.
HOLLOW = {"num_hidden_layers": 1, "intermediate_size": 8, "d_ff": 8, "d_kv": 1, "vocab_size": 1000}


class Skeleton:
    """The true denoiser without values. Text has to have values, which hollow encoders give."""

    def __init__(self, architecture: Architecture, dtype: torch.dtype) -> None:
        self.mode = FakeTensorMode(allow_non_fake_inputs=True)
        networks = {
            p: architecture.build(p, torch.float32, **HOLLOW) for p in architecture.encoders
        }
        with self.mode:
            for part in (architecture.family.denoiser_name, "vae"):
                networks[part] = architecture.build(part, dtype)
        self.model: Model = architecture.family(architecture.pipeline(networks))

    def counts(self, prompt: str, sampling: Sampling, reading: str, room: int) -> dict[str, Count]:
        """Of the first iteration, and of a step of sampling, with `room` bytes for activations."""
        model, tally = self.model, Tally()
        model.free_bytes = lambda device: room - tally.bytes
        call = (
            Job(model, [Prompt(prompt)], [0], sampling, torch.empty(0), [], {}),
            Settings(reading=reading),
        )
        with borrowed(model):
            ours = AttentionObjective(*call)
            plain = PlainObjective(*call, ours.token_weights)
            with self.mode:
                z = torch.empty(1, *model.latent_shape(sampling))
                return {
                    "ours": tally.count(lambda: value_and_gradient(ours, z)),
                    "plain": Tally().count(lambda: value_and_gradient(plain, z)),
                    "sampling_step": Tally().count(lambda: plain.denoise(z)),
                }
