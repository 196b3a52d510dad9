"""One test for each claim of a table.

With `-m gpu` a claim is the paper's. With `-m mini` it is the stored miniature run's: a pass says
that the run repeats, and whether the method helps is in the gains that are printed at the end.
"""

import pytest

from oracle_repro.output.pages import describe
from oracle_repro.paper.verdicts import INCONCLUSIVE, NOT_COMPARABLE, REPRODUCED

# The published sets hold a few prompts that are too long for CLIP.
pytestmark = pytest.mark.filterwarnings("default::oracle_repro.errors.PromptWarning")


def test_claim(measure, pytestconfig, table, scale, claim):
    result = measure(table, scale)
    cell = next((cell for cell in result.cells if cell.place == claim), None)
    if pytestconfig.option.record:
        pytest.skip("recorded, not checked")
    source = result.plan.protocol.columns[claim.metric]
    for arm, metric in result.broken:
        if arm.name == claim[1:4] and metric in (None, source):
            loss = next(x for x in result.work.losses if (x.method, x.metric) == (arm.row, metric))
            pytest.fail(f"This row failed throughout, such as in {loss}", pytrace=False)
    if cell is None:
        pytest.xfail("not run: these options leave it no samples")
    if cell.verdict in (INCONCLUSIVE, NOT_COMPARABLE):
        pytest.xfail(f"{cell.verdict}: {cell.reason}")
    if cell.verdict != REPRODUCED:
        pytest.fail(describe(cell), pytrace=False)
