"""Checks a call's prompts and keywords against the pipeline."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from inspect import signature
from numbers import Real
from typing import Any, TypeVar

from torch import Tensor

from oracle_repro.errors import InputError, OracleError, UnsupportedPipelineError, check_integer
from oracle_repro.models.base import SWITCHED_OFF, Model
from oracle_repro.models.keywords import ATTENTION, EMBEDDINGS, TEXTS, Sampling
from oracle_repro.plugins.blame import in_brief

T = TypeVar("T")

MOST_IMAGES = 4096  # for one prompt


@dataclass(frozen=True)
class Call:
    texts: list[str]  # the prompts, or empty texts in place of their embeddings
    rows: list[int]  # the prompt of each sample
    sampling: Sampling  # with one entry for each sample
    keywords: dict[str, Any]  # the same, in the form that goes with the user's own `prompt`


def as_texts(name: str, value: Any, count: int | None = None) -> list[str]:
    """A list of texts. Given a `count`, one text stands for that many."""
    texts = [value] * (count or 1) if isinstance(value, str) else value
    if (
        not isinstance(texts, list | tuple)
        or not texts
        or not all(isinstance(t, str) for t in texts)
    ):
        raise InputError(f"{name} must be a text, or a list of one or more texts.")
    if count and len(texts) != count:
        raise InputError(
            f"{name} has {len(texts)} texts for {count} prompts; give one, or one each."
        )
    try:
        "".join(texts).encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{name} holds bytes that are not text; save it as UTF-8.") from error
    return list(texts)


def by_sample(each: Sequence[T], prompts: Sequence[str]) -> list[T] | None:
    """From one thing for each sample, or for each prompt whose images follow one another."""
    times = len(prompts) // len(each)
    if times * len(each) != len(prompts) or any(
        x != prompts[i - i % times] for i, x in enumerate(prompts)
    ):
        return None
    return [thing for thing in each for _ in range(times)]


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def has_rows(value: Any, count: int) -> bool:
    is_tensor = isinstance(value, Tensor) and value.ndim > 1
    return (is_tensor or isinstance(value, list)) and len(value) == count


def check_kind(model: Model, name: str, value: Any) -> None:
    """A pipeline would meet most of these only at its last step, or not at all."""
    if name not in model.parameters and name not in Sampling.model_fields:
        raise InputError(f"{type(model.pipe).__name__} takes no keyword {name}.")
    if name in ATTENTION and not (isinstance(value, dict) and is_number(value.get("scale", 1))):
        raise InputError(f'{name} must be a dictionary such as {{"scale": 0.5}}, not {value!r}.')
    if name in ("clip_skip", "max_sequence_length"):
        check_integer(name, value, 0 if name == "clip_skip" else 1, 10_000)
    elif name not in Sampling.model_fields and isinstance(model.parameters[name], float):
        each = value if isinstance(value, list | tuple) and "control" in name else [value]
        if not all(map(is_number, each)):
            raise InputError(f"{name} must be a number, not {value!r}.")
    if name == "use_resolution_binning" and value:
        raise InputError(
            "use_resolution_binning would change the size after the noise is made; leave it out, "
            "and give the height and width that you want."
        )


def plan_sampling(model: Model, **given: Any) -> Sampling:
    """Fill what is not given with the model's defaults and its own image size."""
    given = {name: value for name, value in given.items() if value is not None}
    for name, value in given.items():
        check_kind(model, name, value)
    sampling = Sampling(**model.defaults(given) | given)
    multiple, largest = model.side_limits()
    for name, side in [("height", sampling.height), ("width", sampling.width)]:
        if check_integer(name, side, multiple, largest) % multiple:
            raise InputError(f"{name} must be a multiple of {multiple}, not {side}.")
    # With SDXL's spacing, one step for every training timestep would start past the last of them.
    most_steps = model.pipe.scheduler.config.get("num_train_timesteps", 1000) - 1
    check_integer("num_inference_steps", sampling.num_inference_steps, 1, most_steps)
    if {"timesteps", "sigmas"} & given.keys() and model.offers("denoise"):
        return sampling.changed(num_inference_steps=len(model.scheduler_for(sampling).timesteps))
    return sampling


def prompt_texts(model: Model, prompt: Any, embeddings: Any) -> list[str]:
    if embeddings is None:
        for name in (name for name in model.encoder_names if getattr(model.pipe, name) is None):
            raise UnsupportedPipelineError(
                f"The pipeline has no {name}; load it with one, or give prompt_embeds."
            )
        return as_texts("prompt", prompt)
    if prompt is not None:
        raise InputError("The pipeline takes either a prompt or prompt_embeds, not both.")
    is_batch = isinstance(embeddings, list) or getattr(embeddings, "ndim", 0) == 3
    if not (is_batch and len(embeddings)):
        raise InputError("prompt_embeds must have the shape (prompts, text positions, width).")
    return [""] * len(embeddings)


@contextmanager
def explain_refusal(model: Model) -> Iterator[None]:
    try:
        yield
    except OracleError:
        raise
    except (AttributeError, RuntimeError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split()).rstrip(".")
        reason = reason if len(reason) < 300 else f"{reason[:100]} … {reason[-180:]}"
        raise InputError(f"{type(model.pipe).__name__} refuses the call: {reason}.") from error


@contextmanager
def explain_keywords(model: Model, sampling: Sampling) -> Iterator[None]:
    """diffusers checks few of its keywords, and a wrong one fails deep inside a network."""
    try:
        yield
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
        given = [name for name in sampling.others if name not in SWITCHED_OFF]
        if isinstance(error, OracleError) or not given:
            raise
        raise InputError(
            f"{type(model.pipe).__name__} fails with these values of {', '.join(given)} "
            f"({in_brief(error)})."
        ) from error


def check_as_the_pipeline_does(model: Model, keywords: dict[str, Any]) -> None:
    given, check = model.parameters | keywords, model.view.check_inputs
    with explain_refusal(model):
        check(**{name: given.get(name) for name in signature(check).parameters})


def plan_call(model: Model, prompt: Any, **given: Any) -> Call:
    given = {name: value for name, value in given.items() if value is not None}
    texts = prompt_texts(model, prompt, given.get("prompt_embeds"))
    each: dict[str, Any] = {}
    for name, value in list(given.items()):
        if TEXTS.fullmatch(name) and name[-1].isdigit() and value == "":
            del given[name]  # a pipeline takes this for absent, but a list of them for given
        elif TEXTS.fullmatch(name):
            each[name] = as_texts(name, value, len(texts))
            is_shared = isinstance(value, str) and "negative" in name and model.shares_negatives
            if not is_shared:
                given[name] = each[name][0] if isinstance(prompt, str) else each[name]
        elif EMBEDDINGS.fullmatch(name) and not has_rows(value, len(texts)):
            raise InputError(f"{name} must be a tensor with a row for each prompt.")
    copies = {name: given.pop(name) for name in ["num_images_per_prompt"] if name in given}
    count = check_integer("num_images_per_prompt", next(iter(copies.values()), 1), 1, MOST_IMAGES)
    sampling = plan_sampling(model, **given)
    keywords = model.keywords(sampling) | copies
    rows = [row for row in range(len(texts)) for _ in range(count)]
    sampling = model.checked(sampling.changed(**each), len(texts), count)
    if sampling.others and model.offers("denoise"):
        as_given = {"prompt": None if sampling.is_embedded else texts, "image": given.get("image")}
        check_as_the_pipeline_does(model, dict(sampling) | as_given)
    sampling = sampling.of_rows(rows)
    if count > 1 and sampling.is_embedded:  # some pipelines do not repeat embeddings
        keywords = model.keywords(sampling)
    return Call(texts, rows, sampling, keywords)
