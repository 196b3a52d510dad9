"""What a model is, and how it is sampled. None of this needs its weights."""

from dataclasses import dataclass, replace
from typing import Any, Self
from weakref import WeakKeyDictionary

from pydantic import Field
from torch import nn

from oracle_repro.checks import Checked

MINIATURE_NOTE = "This is a miniature model: it says nothing final about the paper's models."


@dataclass(frozen=True)
class Traits:
    family: str
    num_inference_steps: int  # these two are the defaults of sampling
    guidance_scale: float
    miniature: bool = False
    scorer: str | None = None  # the metric that stands in for the real scorers

    @property
    def one_step(self) -> bool:
        return self.num_inference_steps == 1

    @property
    def note(self) -> str | None:
        """The label on its results."""
        return MINIATURE_NOTE if self.miniature else None

    def in_miniature(self) -> Self:
        return replace(self, miniature=True, scorer="mini-clip")


# Of the denoisers that were loaded by a name. For any other, its family has to guess.
DECLARED: WeakKeyDictionary[nn.Module, Traits] = WeakKeyDictionary()


class Sampling(Checked):
    """The keywords of the pipeline call that the noise is prepared for."""

    num_inference_steps: int
    guidance_scale: float = Field(ge=0, le=1000)
    height: int
    width: int
    negative_prompt: str | list[str] | None

    @classmethod
    def part(cls, keywords: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """A call's keywords: those of sampling, and the others."""
        own = {name: value for name, value in keywords.items() if name in cls.model_fields}
        return own, {name: value for name, value in keywords.items() if name not in own}

    def negatives(self, count: int) -> list[str] | None:
        negative = self.negative_prompt
        return [negative] * count if isinstance(negative, str) else negative
