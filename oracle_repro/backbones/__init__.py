"""All that is particular to a family of pipelines."""

from typing import Any

from oracle_repro.backbones.base import Backbone
from oracle_repro.backbones.sd3 import SD3
from oracle_repro.backbones.sdxl import SDXL
from oracle_repro.errors import UnsupportedPipelineError

FAMILIES: tuple[type[Backbone], ...] = (SDXL, SD3)


def family_of(*class_names: str) -> type[Backbone]:
    """The family of a pipeline class, given its name and then those of its bases."""
    for family in FAMILIES:
        if family.pipeline_class in class_names:
            return family
    supported = " or ".join(family.pipeline_class for family in FAMILIES)
    raise UnsupportedPipelineError(f"Oracle Noise needs a {supported}, not a {class_names[0]}.")


def backbone_for(pipe: Any) -> Backbone:
    return family_of(*(cls.__name__ for cls in type(pipe).__mro__))(pipe)
