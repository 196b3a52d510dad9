"""GenEval's rules (Ghosh et al. 2023): does a set of detections satisfy a prompt?"""

import math
from collections.abc import Iterable

from oracle_repro.images import Box, Detection
from oracle_repro.prompts.spec import SIDES, Spec

THRESHOLD = 0.3
COUNTING_THRESHOLD = 0.9
MOST_PER_CLASS = 16
POSITION_MARGIN = 0.1


def relations(box: Box, anchor: Box) -> set[str]:
    """Where `box` lies as seen from `anchor`. A diagonal offset can be two relations at once."""
    offsets = [(box[i] + box[i + 2] - anchor[i] - anchor[i + 2]) / 2 for i in (0, 1)]
    distance = math.hypot(*offsets)
    found = set()
    for axis, (before, after) in enumerate(SIDES):
        extents = box[axis + 2] - box[axis] + anchor[axis + 2] - anchor[axis]
        if abs(offsets[axis]) - POSITION_MARGIN * extents > distance / 2:
            found.add(before if offsets[axis] < 0 else after)
    return found


def is_correct(spec: Spec, detections: Iterable[Detection]) -> bool:
    """Whether the detections meet every requirement. Objects that nobody asked for do no harm."""
    threshold = COUNTING_THRESHOLD if spec["tag"] == "counting" else THRESHOLD
    ranked = sorted((d for d in detections if d.score > threshold), key=lambda d: -d.score)

    def of_class(label: str) -> list[Detection]:
        return [d for d in ranked if d.label == label][:MOST_PER_CLASS]

    groups: list[list[Detection]] = []
    for wanted in spec.get("include", []):
        group = of_class(wanted["class"])[: wanted["count"]]
        if len(group) < wanted["count"]:
            return False
        if "color" in wanted and any(d.color != wanted["color"] for d in group):
            return False
        if "position" in wanted:
            relation, index = wanted["position"]
            if not all(relation in relations(d.box, a.box) for d in group for a in groups[index]):
                return False
        groups.append(group)
    return all(len(of_class(extra["class"])) < extra["count"] for extra in spec.get("exclude", []))
