"""One prompt of a set."""

from dataclasses import dataclass

from oracle_repro.prompts.spec import Spec


@dataclass(frozen=True)
class Prompt:
    text: str
    spec: Spec | None = None  # what GenEval's rules need in order to judge an image of it
    file_name: str | None = None  # of its image, where the set or the user's file gives one
    id: str | None = None
    group: str | None = None  # such as one of DrawBench's categories

    @property
    def category(self) -> str:
        """GenEval's category, or "" for a prompt that has none."""
        return str(self.spec["tag"]) if self.spec else ""
