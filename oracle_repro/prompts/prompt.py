"""One prompt of a set."""

from dataclasses import dataclass

from oracle_repro.metrics.geneval import Spec


@dataclass(frozen=True)
class Prompt:
    """A text, with what GenEval's rules need in order to judge an image of it."""

    text: str
    spec: Spec

    @property
    def category(self) -> str:
        return str(self.spec["tag"])
