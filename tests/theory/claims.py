"""Ties each test to a claim of the paper, and prints a verdict for each from the outcomes.

The root conftest loads this as a plugin. All that the summary needs travels in the tests' reports,
so that it is the same under `pytest -n`.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import pytest
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text


@dataclass
class Claim:
    number: int  # its place in the summary
    title: str
    tests: list = field(default_factory=list)

    def role(self, role, note=None):
        def mark(test):
            self.tests.append(test.__name__)
            return pytest.mark.claim(claim=self, role=role, note=note)(test)

        return mark

    def support(self, test):
        """The claim, or a step towards deciding it, checks out."""
        return self.role("support")(test)

    def control(self, test):
        """Outside the claim's own assumptions the same check fails, so it is able to."""
        return self.role("control")(test)

    def measure(self, test):
        """It reports a number, and leaves the judgement to the reader."""
        return self.role("measure")(test)

    def needs(self, condition):
        """The claim fails without a condition that the paper leaves out or does not meet."""
        return self.role("needs", f"needs {condition}")

    def refuted(self, how):
        """A counterexample to the claim as it is titled."""
        return self.role("refuted", how)


@pytest.hookimpl(tryfirst=True)  # before -k and -m take any cases away
def pytest_collection_modifyitems(items):
    marked = {item: m.kwargs for item in items if (m := item.get_closest_marker("claim"))}
    cases = Counter(mark["claim"].title for mark in marked.values())
    for item, mark in marked.items():
        facts = vars(mark["claim"]) | {"role": mark["role"], "note": mark["note"]}
        facts |= {"test": item.originalname, "cases": cases[facts["title"]]}
        item.user_properties.append(("claim", facts))


def verdict(results):
    """From one claim's (facts, outcome) pairs."""
    passed = [facts for facts, outcome in results if outcome == "passed"]
    if any(outcome == "failed" for _, outcome in results):
        return "NO VERDICT: a test failed"
    if not passed:
        return "not run"
    missing = set(passed[0]["tests"]) - {facts["test"] for facts in passed}
    if missing or len(passed) < passed[0]["cases"]:
        return "partly run"  # the tests that were left out might be the ones that refute it
    roles = {facts["role"] for facts in passed}
    if "measure" in roles:
        return "measured"
    if "refuted" in roles:
        return "refuted"
    return "holds under conditions" if "needs" in roles else "holds"


def pytest_terminal_summary(terminalreporter):
    results, notes = defaultdict(list), defaultdict(set)
    for status in ("passed", "failed", "error", "skipped"):
        for report in terminalreporter.stats.get(status, []):
            properties = dict(getattr(report, "user_properties", []))
            if facts := properties.get("claim"):
                key = facts["number"], facts["title"]
                results[key].append((facts, report.outcome))
                if report.passed:
                    lines = enumerate([facts["note"], properties.get("measured")])
                    notes[key] |= {(rank, line) for rank, line in lines if line}
    if not results:
        return

    table = Table(box=None, show_header=False, pad_edge=False)
    table.add_column(min_width=22)
    for key in sorted(results):
        table.add_row(Text(verdict(results[key]), style="bold"), Text(key[1]))
        for _, note in sorted(notes[key]):
            table.add_row("", Padding.indent(Text(note, style="dim"), 2))
    console = Console()
    with console.capture() as captured:
        console.print(table)
    terminalreporter.section("the paper's claims")
    terminalreporter.write(captured.get())
