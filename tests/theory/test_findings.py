"""The report's list of the theory's results is the one that these tests establish."""

from importlib import import_module
from pathlib import Path

from oracle_repro.paper.findings import load_findings
from tests.theory.claims import verdict


def established():
    """What the summary says once all the tests that need no GPU have passed."""
    marks = {}
    for path in Path(__file__).parent.glob("test_*.py"):
        module = import_module(f"tests.theory.{path.stem}")
        for name, test in vars(module).items() if path.stem != "test_summary" else ():
            own = {mark.name: mark.kwargs for mark in getattr(test, "pytestmark", ())}
            if mark := own.get("claim"):
                facts = vars(mark["claim"]) | mark | {"test": name, "cases": 0}
                outcome = "skipped" if "gpu" in own else "passed"
                marks.setdefault((facts["number"], facts["title"]), []).append((facts, outcome))
    for (_, title), results in sorted(marks.items()):
        notes = sorted({facts["note"] for facts, _ in results if facts["note"]})
        yield {"claim": title, "verdict": verdict(results), "notes": notes}


def test_the_shipped_list_is_what_the_tests_establish():
    assert load_findings()["theory"] == list(established())
