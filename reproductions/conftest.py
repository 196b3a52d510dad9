"""Measures each table once, and prints it after the tests."""

import pytest
from rich.console import Console

from oracle_repro.cli.common import progress_bar
from oracle_repro.experiments.definitions import table_numbers
from oracle_repro.experiments.engine import run_table
from oracle_repro.experiments.output import as_terminal
from oracle_repro.experiments.verdicts import save_stored

RESULTS = pytest.StashKey[dict]()


def pytest_collection_finish(session):
    if not session.items:
        options = " ".join(f"--table {number}" for number in table_numbers())
        raise pytest.UsageError(f"No claim matches; this version has `-m mini {options}`.")


@pytest.fixture(scope="session")
def measure(pytestconfig):
    results = pytestconfig.stash.setdefault(RESULTS, {})
    capture = pytestconfig.pluginmanager.getplugin("capturemanager")

    def measured(number):
        if number not in results:
            results[number] = None
            with capture.global_and_fixture_disabled():
                results[number] = run_table(number, "mini", progress=progress_bar)
            if pytestconfig.getoption("record"):
                save_stored(number, results[number].cells, results[number].provenance)
        if results[number] is None:
            pytest.fail(f"Table {number} could not be measured; see its first failure.")
        return results[number]

    return measured


def pytest_terminal_summary(terminalreporter, config):
    console = Console()
    for result in filter(None, config.stash.get(RESULTS, {}).values()):
        with console.capture() as captured:
            console.print(as_terminal(result))
        terminalreporter.write("\n" + captured.get())
