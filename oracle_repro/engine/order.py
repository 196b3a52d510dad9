"""What a worker must know to draw a row's samples. It may be on another machine."""

from dataclasses import dataclass
from typing import NamedTuple

from oracle_repro.engine.experiment import Setup
from oracle_repro.methods.base import Method
from oracle_repro.models.catalogue import Listing
from oracle_repro.models.traits import Traits
from oracle_repro.prompts.prompt import Prompt


class Sample(NamedTuple):
    prompt: Prompt
    seed: int
    name: str  # within its row


@dataclass(frozen=True, eq=False)
class Order:
    model: str
    listing: Listing
    traits: Traits
    setup: Setup
    row: str
    method: Method
    is_plugin: bool  # its method is a user's own
    runs_plugin: bool  # that, or its model's family
    batch_size: int
    fits_memory: bool  # a GPU may take as many samples at once as it has room for
    offload: bool
    wider: bool = False  # than the precision of `setup`

    @property
    def may_be_large(self) -> bool:
        """Whether it may load more than a miniature's networks."""
        has_large_scorer = any(metric.may_be_large() for metric in self.method.scorers)
        return not self.traits.miniature or self.runs_plugin or has_large_scorer
