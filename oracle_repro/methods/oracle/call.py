"""`oracle_noise`: the method as one call on a diffusers pipeline."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from oracle_repro.errors import MEMORY_ADVICE, InputError, explain_out_of_memory
from oracle_repro.methods.job import make_job
from oracle_repro.methods.oracle.method import Oracle, OracleNoise
from oracle_repro.models.borrow import borrowed
from oracle_repro.models.threads import in_turn
from oracle_repro.models.traits import Sampling


@in_turn
def oracle_noise(
    pipe: Any,
    prompt: str | list[str],
    *,
    seed: int | Sequence[int] | None = None,
    latents: Tensor | None = None,
    measure_final: bool = False,
    compile: bool = False,
    **keywords: Any,
) -> OracleNoise:
    """Turn initial noise along its sphere so that the denoiser attends more to the prompt.

    What is not given follows §5.1 for the pipeline's model. The pipeline is left as it was found.

    Args:
        pipe: A `StableDiffusionXLPipeline` or a `StableDiffusion3Pipeline`.
        prompt: One text, or a list with one for each sample.
        seed: One seed for each sample, or a first seed: sample i then has `seed + i`.
        latents: Unit noise to start from, in place of a seed.
        measure_final: Spend one more forward pass on the objective of the result.
        compile: Use `torch.compile`, and CUDA graphs. The first call of each size takes minutes.
        keywords: `guidance_scale`, `num_inference_steps`, `negative_prompt`, `height` and `width`,
            as sampling will use them. And the method's `Settings`, such as `eta` and `steps`.
    """
    sampling, settings = Sampling.part(keywords)
    method, job = Oracle(**settings), make_job(pipe, prompt, seed, latents, **sampling)
    if not isinstance(compile, bool):
        raise InputError(f"compile must be true or false, not {compile!r}.")
    method.check_fit(job)
    with explain_out_of_memory("optimising the noise", MEMORY_ADVICE), borrowed(job.model):
        return method.on(job.model.traits).turn(job, measure_final, compile)
