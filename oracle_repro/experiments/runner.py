"""Makes and scores the images of a table."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from oracle_repro.backbones import backbone_for
from oracle_repro.backbones.inputs import plan_sampling
from oracle_repro.experiments.definitions import GAUSSIAN, Protocol
from oracle_repro.experiments.methods import METHODS
from oracle_repro.experiments.sampling import sample_images
from oracle_repro.metrics.registry import load_metric
from oracle_repro.prompts.prompt import Prompt


@dataclass(frozen=True)
class Pair:
    """One prompt and one seed, under Gaussian noise and under each method."""

    prompt: Prompt
    seed: int
    scores: dict[str, float]
    objective_gains: dict[str, float]  # per cent; shows that a method did act on the noise


def seed_for(prompt: Prompt, repeat: int) -> int:
    """Each prompt has its own seeds. Shared noise would tie prompts together, and the intervals
    take them to be independent."""
    # torch's generator reads only 32 bits of a seed.
    return int.from_bytes(hashlib.sha256(f"{repeat} {prompt.text}".encode()).digest()[:4])


def run_batch(
    pipe: Any, protocol: Protocol, methods: Sequence[str], prompts: list[Prompt], seeds: list[int]
) -> list[Pair]:
    texts = [prompt.text for prompt in prompts]
    sampling = asdict(plan_sampling(backbone_for(pipe), **protocol.sampling))
    pairs = [Pair(prompt, seed, {}, {}) for prompt, seed in zip(prompts, seeds, strict=True)]
    for method in (GAUSSIAN, *methods):
        latents = None
        if method != GAUSSIAN:
            noise = METHODS[method](pipe, texts, seed=seeds, measure_final=True, **sampling)
            latents = noise.latents
            for pair, trace in zip(pairs, noise.trace().T.tolist(), strict=True):
                pair.objective_gains[method] = 100 * (trace[-1] / trace[0] - 1)
        images = sample_images(pipe, texts, seeds, sampling, latents)
        metric = load_metric(protocol.metric)
        for pair, row in zip(pairs, metric.measure(images, prompts), strict=True):
            pair.scores[method] = metric.scale * float(row[0])
    return pairs


def run_pairs(
    pipe: Any, protocol: Protocol, methods: Sequence[str], prompts: Sequence[Prompt]
) -> Iterator[Pair]:
    jobs = [(p, seed_for(p, repeat)) for p in prompts for repeat in range(protocol.seeds)]
    for start in range(0, len(jobs), protocol.batch_size):
        batch = jobs[start : start + protocol.batch_size]
        yield from run_batch(pipe, protocol, methods, [p for p, _ in batch], [s for _, s in batch])
