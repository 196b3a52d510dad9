"""The families of pipelines, by name."""

from importlib.metadata import entry_points
from itertools import chain
from typing import Any

from oracle_repro.errors import UnsupportedPipelineError
from oracle_repro.models.base import Model
from oracle_repro.models.sd3 import SD3
from oracle_repro.models.sdxl import SDXL
from oracle_repro.plugins import resolve

FAMILIES: dict[str, type[Model]] = {"sdxl": SDXL, "sd3": SD3}


def family_of(*class_names: str) -> type[Model]:
    """The family of a pipeline class, given its name and then those of its bases."""
    # A generator, so that installed packages are searched only for a class that is not ours.
    installed = (name for g in ["oracle_repro.family"] for name in entry_points(group=g).names)
    for name in chain(FAMILIES, installed):
        family: type[Model] = resolve("family", name, FAMILIES)
        if family.pipeline_class in class_names:
            return family
    supported = " or ".join(family.pipeline_class for family in FAMILIES.values())
    raise UnsupportedPipelineError(f"This needs a {supported}, not a {class_names[0]}.")


def model_for(pipe: Any) -> Model:
    return family_of(*(cls.__name__ for cls in type(pipe).__mro__))(pipe)
