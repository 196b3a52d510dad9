"""One prompt of a set."""

import json
from dataclasses import dataclass, field

from oracle_repro.prompts.spec import Spec


@dataclass(frozen=True)
class Prompt:
    text: str
    spec: Spec | None = None  # what GenEval's rules need in order to judge an image of it
    file_name: str | None = None  # of its image, where the set or the user's file gives one
    id: str | None = None
    group: str | None = None  # such as one of DrawBench's categories
    # Its record's other one-word values, by column. Its images may be named after any of them.
    keys: dict[str, str] = field(default_factory=dict, compare=False, repr=False)

    @property
    def meaning(self) -> tuple[str, str]:
        """The same for two copies of a prompt, whatever their ids."""
        return self.text, json.dumps(self.spec, sort_keys=True) if self.spec else ""

    @property
    def category(self) -> str:
        """GenEval's category, or "" for a prompt that has none."""
        return str(self.spec["tag"]) if self.spec else ""
