"""`oracle_noise`: the method as one call on a diffusers pipeline."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from oracle_repro.errors import MEMORY_ADVICE, InputError, explain_out_of_memory
from oracle_repro.methods.calls import make_job, part_keywords
from oracle_repro.methods.oracle.method import Oracle, OracleNoise
from oracle_repro.models.borrow import borrowed
from oracle_repro.models.inputs import explain_keywords
from oracle_repro.models.threads import in_turn


@in_turn
def oracle_noise(
    pipe: Any,
    prompt: str | list[str] | None = None,
    *,
    seed: int | Sequence[int] | None = None,
    latents: Tensor | None = None,
    measure_final: bool = False,
    compile: bool = False,
    sampling: dict[str, Any] | None = None,
    **keywords: Any,
) -> OracleNoise:
    """Turn initial noise along its sphere so that the denoiser attends more to the prompt.

    What is not given follows §5.1 for the pipeline's model. The pipeline is left as it was found.

    Args:
        pipe: A pipeline of Stable Diffusion 1 to 3.5, SDXL, FLUX.1 or PixArt-Σ.
        prompt: One text, or a list with one for each sample. Leave it out for `prompt_embeds`.
        seed: One seed for each sample, or a first seed: sample i then has `seed + i`.
        latents: Unit noise to start from, in place of a seed.
        measure_final: Spend one more forward pass on the objective of the result.
        compile: Use `torch.compile`, and CUDA graphs. The first call of each size takes minutes.
        sampling: Keywords for the pipeline whose names the method also has, such as DDIM's `eta`.
        keywords: Any keywords of the pipeline's call, such as `guidance_scale` or `generator`, as
            sampling will use them. And the method's `Settings`, such as `eta` and `steps`.
    """
    settings, sampling = part_keywords(pipe, Oracle, keywords, sampling)
    method, job = Oracle(**settings), make_job(pipe, prompt, seed, latents, **sampling)
    if not isinstance(compile, bool):
        raise InputError(f"compile must be true or false, not {compile!r}.")
    method.check_fit(job)
    with (
        explain_keywords(job.model, job.sampling),
        explain_out_of_memory("optimising the noise", MEMORY_ADVICE),
        borrowed(job.model, job.sampling),
    ):
        return method.on(job.model.traits).turn(job, measure_final, compile)
