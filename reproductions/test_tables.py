"""One test for each table's verdict, and one for each of its claims.

With `-m gpu` the claims are the paper's, and only Oracle's gains can fail. With `-m mini` they are
the stored miniature run's: a pass says that the run repeats, and whether the method helps is in
the table that is printed at the end.
"""

import pytest

from oracle_repro.output.answer import answer
from oracle_repro.output.notes import against_paper, against_stored_run, next_step, rounds
from oracle_repro.output.wording import describe
from oracle_repro.paper.names import (
    IN_PART,
    INCONCLUSIVE,
    MATCHES,
    MINI,
    NOT_COMPARABLE,
    NOT_REPRODUCED,
    REPEATS,
    REPRODUCED,
    VERDICT,
)


def test_table(measure, pytestconfig, table, scale):
    result = measure(table, scale)
    if pytestconfig.option.record:
        pytest.skip("recorded, not checked")
    # A miniature's rounds have no verdict, but they too were asked to decide something.
    stops = set(result.stops.values()) or {INCONCLUSIVE}
    is_open = (
        scale == MINI and result.plan.options.decide and bool(stops - {REPRODUCED, NOT_REPRODUCED})
    )
    if is_open or result.verdict not in (REPRODUCED, IN_PART, REPEATS):
        checks = against_stored_run if scale == MINI else against_paper
        start = ["Nothing was decided."] * (is_open or result.verdict == INCONCLUSIVE)
        lines = [*start, answer(result), *rounds(result), *checks(result), *next_step(result)]
        pytest.fail("\n".join(lines), pytrace=False)


def test_claim(measure, pytestconfig, table, scale, claim):
    result = measure(table, scale)
    if pytestconfig.option.record:
        pytest.skip("recorded, not checked")
    source = result.plan.protocol.columns[claim.metric]
    for arm, metric in result.broken:
        if arm.name == claim[1:4] and metric in (None, source):
            loss = next(x for x in result.work.losses if (x.method, x.metric) == (arm.row, metric))
            pytest.fail(f"This row failed throughout, such as in {loss}", pytrace=False)
    cells = (result.first_round or result if scale == MINI else result).cells
    if (cell := next((cell for cell in cells if cell.place == claim), None)) is None:
        pytest.xfail("not run: these options leave it no samples")
    if cell.verdict in (INCONCLUSIVE, NOT_COMPARABLE):
        pytest.xfail(f"{cell.verdict}: {cell.reason}")
    if cell.verdict not in (REPRODUCED, MATCHES, REPEATS):
        if scale != MINI and cell.role != VERDICT:
            pytest.xfail(f"apart from the verdict, {describe(cell)}")
        pytest.fail(describe(cell), pytrace=False)
