import json

import pytest

from oracle_repro.images import Detection
from oracle_repro.metrics.geneval import is_correct, relations


def test_the_rules_agree_with_the_official_evaluator(data):
    lines = (data / "geneval-rule-cases.jsonl").read_text().splitlines()
    cases = [json.loads(line) for line in lines]
    ours = [is_correct(c["spec"], [Detection(**d) for d in c["detections"]]) for c in cases]
    assert ours == [case["correct"] for case in cases]
    assert set(ours) == {True, False}


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        (-30, 0, {"left of"}),
        (0, 30, {"below"}),
        (30, -30, {"right of", "above"}),
        (3, 0, set()),
        (0, 0, set()),
    ],
)
def test_relations(x, y, expected):
    assert relations((x, y, x + 10, y + 10), (0, 0, 10, 10)) == expected
