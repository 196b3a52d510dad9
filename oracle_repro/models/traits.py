"""What a model is, and how it is sampled. None of this needs its weights."""

from dataclasses import dataclass, replace
from typing import Self
from weakref import WeakKeyDictionary

from torch import nn

MINIATURE_NOTE = "This is a miniature model: it says nothing final about the paper's models."


@dataclass(frozen=True)
class Traits:
    family: str
    num_inference_steps: int  # these two are the defaults of sampling
    guidance_scale: float
    miniature: bool = False
    scorer: str | None = None  # the metric that stands in for the real scorers
    embeds_guidance: bool = False  # `guidance_scale` is an input, and costs no second pass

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
