"""From a user's call to a job. Its keywords are the method's settings, or else the pipeline's."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

from torch import Tensor

from oracle_repro.errors import InputError, UnseededWarning, warn
from oracle_repro.methods.base import Method
from oracle_repro.methods.job import Job
from oracle_repro.models.families import model_for
from oracle_repro.models.inputs import plan_call
from oracle_repro.models.keywords import TEXTS, Sampling
from oracle_repro.models.noise import starting_noise
from oracle_repro.prompts.prompt import Prompt

OURS = ("prompt", "latents")  # the pipeline takes these too, but they are no keywords of sampling


def part_keywords(
    pipe: Any, kind: type[Method], keywords: dict[str, Any], sampling: Any
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The method's settings, and the pipeline's keywords. A name that both have, as `eta`, is the
    method's unless it is given in `sampling`."""
    if not isinstance(sampling := {} if sampling is None else sampling, dict):
        raise InputError("sampling must be a dictionary of the pipeline's keywords.")
    takes = (model_for(pipe).parameters.keys() | Sampling.model_fields.keys()) - {*OURS}
    settings = {name: value for name, value in keywords.items() if name in kind.model_fields}
    others = {name: value for name, value in keywords.items() if name not in settings}
    for name in others.keys() & sampling.keys():
        raise InputError(f"{name} is given twice: as a keyword, and in sampling.")
    for name in (name for name in others | sampling if name not in takes):
        known = [*takes, "seed", *([] if name in sampling else kind.model_fields)]
        close = [x for x in known if str(name).endswith(f"_{x}")] or get_close_matches(
            str(name), known
        )
        hint = f"Did you mean {close[0]}?" if close else ""
        listed = f"The settings are {', '.join(kind.model_fields)}." if kind.model_fields else ""
        start = "" if name in sampling else f"{kind.title()} has no setting {name}, and "
        raise InputError(
            f"{start}{type(pipe).__name__} takes no keyword {name}. {hint or listed}".strip()
        )
    return settings, others | sampling


def warn_if_misread(job: Job) -> None:
    if not job.model.lacks("text", job.sampling):
        given = [x for name, x in job.sampling if TEXTS.fullmatch(name) and isinstance(x, list)]
        for text in dict.fromkeys(text for texts in (job.texts, *given) for text in texts):
            job.text.warn_if_misread(text)


def make_job(
    pipe: Any,
    prompt: str | Sequence[str | Prompt] | None,
    seed: int | Sequence[int] | None = None,
    latents: Tensor | None = None,
    generator: Any = None,
    **keywords: Any,
) -> Job:
    """Check a user's call. `keywords` are the pipeline's."""
    model, given = model_for(pipe), prompt if isinstance(prompt, list | tuple) else [prompt]
    plain: Any = [p.text if isinstance(p, Prompt) else p for p in given]
    call = plan_call(model, plain if given is prompt else plain[0], **keywords)
    each = [p if isinstance(p, Prompt) else None for p in given] * len(call.texts)
    prompts = [each[row] or Prompt(call.texts[row]) for row in call.rows]
    start = starting_noise(model, call.sampling, len(prompts), seed, latents, generator)
    job = Job(
        model, prompts, start.seeds, call.sampling, start.noise, start.generators, call.keywords
    )
    warn_if_misread(job)
    if model.is_unseeded(call.sampling):
        message = (
            f"This {type(pipe).__name__} draws noise that its generator does not fix, in its "
            "sampler or for a control image. To fix the image, call torch.manual_seed before it."
        )
        warn(message, UnseededWarning)
    return job
