"""One test for each claim of a table.

A miniature claim passes when it matches the stored miniature run. That says that the run repeats,
not that the paper is right: for that, read the gains in the table that is printed at the end.
"""

import pytest

from oracle_repro import InputError
from oracle_repro.experiments.cells import claim_keys
from oracle_repro.experiments.definitions import load_table, table_numbers
from oracle_repro.experiments.output import describe
from oracle_repro.experiments.verdicts import REPRODUCED


def pytest_generate_tests(metafunc):
    wanted = metafunc.config.getoption("table") or table_numbers()
    try:
        tables = [load_table(number) for number in sorted(set(wanted))]
    except InputError as error:
        pytest.exit(str(error), pytest.ExitCode.USAGE_ERROR)
    claims = [
        pytest.param(table.number, key, id=f"table{table.number}-{key.replace(' ', '-')}")
        for table in tables
        for key in claim_keys(table)
    ]
    metafunc.parametrize(("number", "key"), claims)


@pytest.mark.mini
def test_miniature_claim(measure, pytestconfig, number, key):
    (cell,) = (cell for cell in measure(number).cells if cell.key == key)
    if pytestconfig.getoption("record"):
        pytest.skip("recorded, not checked")
    assert cell.verdict == REPRODUCED, describe(cell)
