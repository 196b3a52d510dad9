"""GenEval's record of what a prompt asks for (Ghosh et al. 2023)."""

from collections.abc import Mapping
from typing import Any

Spec = Mapping[str, Any]  # one record of GenEval's metadata: tag, include, exclude

CATEGORIES = ("single_object", "two_object", "counting", "colors", "position", "color_attr")
SIDES = (("left of", "right of"), ("above", "below"))  # by axis


def spec_fault(spec: Spec) -> str | None:
    """What keeps the rules from reading a record, if anything."""
    if spec["tag"] not in CATEGORIES:
        return f"its tag must be one of {', '.join(CATEGORIES)}"
    for part in (spec["include"], spec.get("exclude", [])):
        if not isinstance(part, list) or not spec["include"]:
            return "include and exclude must be lists, and include not empty"
        for index, wanted in enumerate(part):
            match wanted:
                case {"class": str(), "count": int(count)} if count > 0:
                    pass
                case _:
                    return "each requirement needs a class and a count of 1 or more"
            positions = [[side, i] for pair in SIDES for side in pair for i in range(index)]
            if "position" in wanted and repr(wanted["position"]) not in map(repr, positions):
                return "a position must be a side and the index of an earlier requirement"
    return None
