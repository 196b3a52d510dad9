"""The families of pipelines, by name."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from importlib.metadata import entry_points
from itertools import chain
from typing import Any

from oracle_repro.errors import InputError, UnsupportedPipelineError
from oracle_repro.models.base import Model
from oracle_repro.models.flux import Flux
from oracle_repro.models.others import family_for
from oracle_repro.models.pixart import PixArt
from oracle_repro.models.sd import StableDiffusion
from oracle_repro.models.sd3 import SD3
from oracle_repro.models.sdxl import SDXL
from oracle_repro.plugins.naming import resolve

FAMILIES: dict[str, type[Model]] = {
    "sdxl": SDXL,
    "sd3": SD3,
    "sd": StableDiffusion,
    "flux": Flux,
    "pixart": PixArt,
}


_OWN: ContextVar[tuple[type[Model], ...]] = ContextVar("own families", default=())


def family_class(name: Any) -> type[Model]:
    found = resolve("family", name, FAMILIES)
    if not (isinstance(found, type) and issubclass(found, Model)):
        raise InputError(f"The family {name!r} must be a subclass of Model.")
    needed = (part for part in ("pipeline_class", "denoiser_name") if not hasattr(found, part))
    if lacks := [*needed, *sorted(found.__abstractmethods__)]:
        raise InputError(f"The family {found.__name__} needs {' and '.join(lacks)}.")
    return found


@contextmanager
def using_families(names: Iterable[Any]) -> Iterator[None]:
    """Inside, these come before the built-in ones."""
    token = _OWN.set(tuple(map(family_class, names)))
    try:
        yield
    finally:
        _OWN.reset(token)


def own_families() -> tuple[type[Model], ...]:
    return _OWN.get()


def family_of(kind: type | str) -> type[Model]:
    """The family of a pipeline class, or of the one in diffusers that has this name."""
    names = [kind] if isinstance(kind, str) else [base.__name__ for base in kind.__mro__]
    # A generator, so that installed packages are searched only for a class that is not ours.
    installed = (name for g in ["oracle_repro.family"] for name in entry_points(group=g).names)
    for family in chain(_OWN.get(), FAMILIES.values(), map(family_class, installed)):
        if {family.pipeline_class, *family.variants} & {*names}:
            return family
    found = getattr(import_module("diffusers"), kind, None) if isinstance(kind, str) else kind
    if other := family_for(found):
        return other
    raise UnsupportedPipelineError(
        f"This needs a text-to-image pipeline of diffusers that takes latents, not a {names[0]}."
    )


def model_for(pipe: Any) -> Model:
    return family_of(type(pipe))(pipe)
