"""The verdicts follow the outcomes."""

import pytest

from tests.theory.claims import verdict

SUITE = """
import pytest
from tests.theory.claims import Claim

TRUE, FALSE, BROKEN = Claim(1, "a true one"), Claim(2, "a false one"), Claim(3, "a broken one")

@TRUE.support
def test_true(record_property):
    record_property("measured", "[b]12.5")

@FALSE.support
@pytest.mark.parametrize("case", ["small", "large"])
def test_example(case): ...

@FALSE.refuted("by a counterexample")
def test_counterexample(): ...

@BROKEN.refuted("by a mistake")
def test_broken():
    assert False
"""


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ({"support": "passed", "control": "passed"}, "holds"),
        ({"support": "passed", "needs": "passed"}, "holds under conditions"),
        ({"needs": "passed", "refuted": "passed"}, "refuted"),
        ({"support": "passed", "control": "failed"}, "NO VERDICT: a test failed"),
        ({"support": "passed", "refuted": "skipped"}, "partly run"),
        ({"support": "passed", "measure": "passed"}, "measured"),
        ({"refuted": "skipped"}, "not run"),
    ],
)
def test_verdicts(outcomes, expected):
    results = [
        ({"role": role, "test": role, "tests": list(outcomes), "cases": len(outcomes)}, outcome)
        for role, outcome in outcomes.items()
    ]
    assert verdict(results) == expected


@pytest.mark.parametrize(
    ("options", "second"),
    [
        ([], "refuted a false one by a counterexample"),
        (["-k", "not counter"], "partly run a false one"),
        (["-k", "not large"], "partly run a false one by a counterexample"),
    ],
    ids=["whole", "without a test", "without a case"],
)
def test_the_printed_summary(pytester, options, second):
    pytester.makeini("[pytest]\nmarkers = claim")
    pytester.makepyfile(SUITE)
    run = pytester.runpytest("-p", "tests.theory.claims", "-p", "no:hypothesispytest", *options)
    summary = " ".join(str(run.stdout).split("the paper's claims")[1].split())
    assert f"holds a true one [b]12.5 {second} NO VERDICT: a test failed a broken one ==" in summary
