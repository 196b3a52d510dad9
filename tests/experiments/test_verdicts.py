"""Each verdict can be reached, and each check can fail."""

from dataclasses import replace

import pytest
import torch

from oracle_repro.engine.cells import Cell, Place, finding
from oracle_repro.engine.gathering import Expense
from oracle_repro.engine.statistics import Estimate
from oracle_repro.methods import sphere
from oracle_repro.output.pages import describe
from oracle_repro.paper.definitions import load_table
from oracle_repro.paper.selection import Options, plan_table
from oracle_repro.paper.verdicts import load_stored, paper_sign, with_verdict
from oracle_repro.prompts.prompt import Prompt


def plan_of(number, prompts, **options):
    table, cpu = load_table(number), torch.device("cpu")
    return plan_table(table, "paper", Options(**options), cpu, lambda name: prompts)


def judged(what, value, reach, hardware=("A", "A"), extremes=(), recomputed=0, **options):
    """A cell of Table 2, for SDXL on DrawBench."""
    kind, method, metric = what.split()
    plan = plan_of(2, [Prompt(str(i)) for i in range(200)], **options)
    cell = Cell(
        kind, "sdxl", "drawbench", method, metric, value, (value - reach, value + reach), 200
    )
    ends = tuple(Estimate(end, (end - reach, end + reach), 200) for end in extremes)
    cell = replace(cell, lost=len(ends), extremes=ends)
    pairs = zip((method, "oracle"), hardware, strict=True)
    expenses = [
        Expense(
            "sdxl",
            "drawbench",
            m,
            1,
            1,
            {},
            0,
            [{"hardware": h, "batch_size": "1"}],
            recomputed=recomputed,
        )
        for m, h in pairs
    ]
    return with_verdict(plan, cell, {}, expenses)


@pytest.mark.parametrize(
    ("what", "value", "reach", "verdict"),
    [
        ("level oracle hpsv2", 28.0, 0.3, "reproduced"),  # the paper has 28.25
        ("level oracle hpsv2", 27.0, 0.3, "not reproduced"),
        ("level oracle hpsv2", 29.5, 0.3, "not reproduced"),
        ("level oracle hpsv2", 27.5, 0.3, "inconclusive"),
        ("level oracle hpsv2", 28.25, 2.0, "inconclusive"),
        ("gain oracle hpsv2", 0.15, 0.1, "reproduced"),  # the paper has +0.18
        ("gain oracle hpsv2", 1.0, 0.1, "reproduced"),
        ("gain oracle hpsv2", 0.0, 0.0, "not reproduced"),  # a method that does nothing
        ("gain oracle hpsv2", -0.18, 0.2, "not reproduced"),
        ("gain oracle hpsv2", 0.03, 0.02, "not reproduced"),
        ("gain oracle hpsv2", 0.05, 0.045, "inconclusive"),
        ("gain oracle hpsv2", 0.18, 0.3, "inconclusive"),
        ("ratio initno seconds", 30.0, 1.0, "reproduced"),  # the paper has 9.45
        ("ratio initno seconds", 2.0, 1.0, "not reproduced"),
        ("ratio initno seconds", 5.0, 1.0, "inconclusive"),
        ("level oracle seconds", 2.0, 0.0, "not comparable"),
        ("level oracle pickscore", 20.02, 0.0, "not comparable"),
        ("gain oracle vendi", 1.92, 0.1, "not comparable"),
        ("gain oracle saturation", 1.0, 0.1, "not comparable"),
    ],
)
def test_against_the_paper(what, value, reach, verdict):
    assert judged(what, value, reach).verdict == verdict


def test_an_inconclusive_gain_says_how_many_would_do():
    cell = judged("gain oracle hpsv2", 0.1, 4 * 0.18 / 1.43 - 1e-9)  # four times too wide
    assert "200, where about 3,200 would do" in cell.reason
    assert (
        "expected 0.18, measured 0.1, 95% interval -0.4035 to 0.6035, tolerance 0.09"
        in describe(cell)
    )


def test_a_run_that_is_cut_down_or_mixed_proves_nothing():
    assert judged("gain oracle hpsv2", 0.18, 0.01, limit=50).verdict == "inconclusive"
    assert (
        judged("gain oracle hpsv2", 0.18, 0.01, seeds=2, reading="released").verdict == "reproduced"
    )
    assert "different hardware" in judged("ratio initno seconds", 9, 1, hardware="AB").reason
    assert "recomputing" in judged("ratio initno seconds", 9, 1, recomputed=1).reason


@pytest.mark.parametrize(
    ("what", "value", "extremes", "verdict"),
    [
        ("gain oracle hpsv2", 0.18, (0.15, 0.21), "reproduced"),
        ("gain oracle hpsv2", 0.18, (0.04, 0.32), "inconclusive"),
        ("gain oracle hpsv2", 0.0, (-0.03, 0.03), "not reproduced"),
        ("gain oracle hpsv2", 0.0, (-0.1, 0.1), "inconclusive"),
        ("level oracle hpsv2", 27.0, (26.0, 30.0), "inconclusive"),  # the paper lies between
    ],
)
def test_a_verdict_is_firm_only_if_the_lost_samples_could_not_change_it(
    what, value, extremes, verdict
):
    assert judged(what, value, 0.05).verdict != "inconclusive"
    assert judged(what, value, 0.05, extremes=extremes).verdict == verdict


@pytest.mark.parametrize(("seeds", "verdict"), [(1, "reproduced"), (2, "not comparable")])
def test_fid_is_compared_only_at_the_papers_size_and_lower_is_better(seeds, verdict):
    plan = plan_of(5, [Prompt("a")] * 5000, seeds=seeds)
    cell = Cell("gain", "sdxl", "coco", "oracle", "fid", -10, (-12, -8), 5000 * seeds)
    assert with_verdict(plan, cell, {}, []).verdict == verdict
    words = [finding(Estimate(-10, (-12, -8), 5000), better) for better in (False, True, None)]
    assert words == ["gain", "loss", "lower"]


def test_a_miniatures_gain_is_set_beside_the_papers_sign():
    cell = Cell("gain", "mini-sdxl", "shapes", "oracle-conditional", "mini-clip", -1, None, 1)
    changes = [{}, {"value": 1}, {"method": "oracle"}, {"method": "best-of-n"}]
    signs = [paper_sign(load_table(8), replace(cell, **change)) for change in changes]
    assert signs == ["agrees", "differs", "differs", None]


OBJECTIVE = Place("level", "mini-turbo", "shapes", "oracle", "objective_gain")


@pytest.mark.parametrize("sign", [0, -1], ids=["identity", "flipped"])
def test_a_wrong_oracle_fails_the_table(small, monkeypatch, sign):
    monkeypatch.setitem(
        sphere.UPDATES, "geodesic", lambda z, g, eta: sphere.geodesic_step(z, sign * g, eta)
    )
    cells = {cell.place: cell for cell in small(limit=None, batch_size=None).cells}
    assert cells[OBJECTIVE].verdict == "not reproduced"
    assert cells[OBJECTIVE].value <= 0 < load_stored(3)[str(OBJECTIVE)]
    assert {c.verdict for c in cells.values() if c.method == "gaussian"} == {"reproduced"}
    if sign == 0:  # so the pairing is exact
        assert {c.value for c in cells.values() if c.kind == "gain"} == {0}


def test_best_of_n_is_found_to_be_a_gain(small):
    result = small(limit=None, batch_size=None, methods=["best-of-n"])
    (cell,) = (c for c in result.cells if (c.kind, c.metric) == ("gain", "judge"))
    assert (cell.finding, cell.optimised, cell.verdict) == ("gain", True, "reproduced")
    assert result.plan.partial
    assert {claim.method for claim in result.not_run} == {"reno", "oracle", "random-rotation"}
