"""Each verdict can be reached, and each check can fail."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from oracle_repro.engine.cells import Cell, Place, finding
from oracle_repro.engine.run import Result
from oracle_repro.engine.statistics import Estimate
from oracle_repro.engine.work import Work
from oracle_repro.methods import sphere
from oracle_repro.output.answer import answer
from oracle_repro.output.data import cell_records, result_json
from oracle_repro.output.report.page import render
from oracle_repro.output.runs import note_result
from oracle_repro.output.tables import result_page
from oracle_repro.output.wording import describe
from oracle_repro.paper.definitions import load_table
from oracle_repro.paper.results import conclude
from oracle_repro.paper.selection import Options, plan_table
from oracle_repro.paper.verdicts import load_stored, paper_sign, with_verdict
from reproductions import test_tables as reproductions
from tests.support.commands import python
from tests.support.made_up import ORIGIN, engine_result, plan_of, table_result


def judged(what, value, reach, extremes=(), **options):
    """A cell of Table 2, for SDXL on DrawBench."""
    kind, method, metric = what.split()
    ends = (value - reach, value + reach)
    cell = Cell(kind, "sdxl", "drawbench", method, metric, value, ends, 200, corrected=ends)
    others = tuple(Estimate(end, (end - reach, end + reach), 200) for end in extremes)
    cell = replace(cell, lost=len(others), extremes=others)
    return with_verdict(plan_of(2, **options), cell, {})


@pytest.mark.parametrize(
    ("what", "value", "reach", "verdict"),
    [
        ("level oracle hpsv2", 28.0, 0.3, "matches"),  # the paper has 28.25
        ("level oracle hpsv2", 27.0, 0.3, "differs"),
        ("level oracle hpsv2", 29.5, 0.3, "differs"),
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
        ("gain stable-noise hpsv2", -1.0, 0.0, "not comparable"),
        ("level oracle seconds", 2.0, 0.0, "not comparable"),
        ("level oracle pickscore", 20.02, 0.0, "not comparable"),
        ("gain oracle vendi", 1.92, 0.1, "not comparable"),
        ("gain oracle saturation", 1.0, 0.1, "not comparable"),
    ],
)
def test_against_the_paper(what, value, reach, verdict):
    assert judged(what, value, reach).verdict == verdict


def test_an_inconclusive_gain_says_how_many_would_do():
    cell = judged("gain oracle hpsv2", 0.1, 4 * 0.18 / 1.3 - 1e-9)  # four times too wide
    assert "200, where about 3,200 would do" in cell.reason
    assert (
        "expected 0.18, measured 0.1, corrected interval −0.45385 to 0.65385, tolerance 0.09"
        in describe(cell)
    )


def test_a_run_that_is_cut_down_or_mixed_proves_nothing():
    assert judged("gain oracle hpsv2", 0.18, 0.01, limit=50).verdict == "inconclusive"
    assert (
        judged("gain oracle hpsv2", 0.18, 0.01, seeds=2, reading="released").verdict == "reproduced"
    )


@pytest.mark.parametrize(
    ("origin", "recomputed", "reason"),
    [
        ({}, False, "near enough"),
        ({"hardware": "another GPU"}, False, "different hardware or settings"),
        ({"batch_size": "8"}, False, "different hardware or settings"),
        ({"offloaded": "yes"}, False, "different hardware or settings"),
        ({}, True, "recomputing"),
    ],
)
def test_two_times_are_compared_only_if_taken_alike(monkeypatch, origin, recomputed, reason):
    def records(arm):
        own = {"provenance": ORIGIN | origin, "recomputed": recomputed}
        return [own if arm.row == "initno" else {"provenance": ORIGIN, "recomputed": False}]

    monkeypatch.setattr("oracle_repro.paper.verdicts.timed_records", records)
    assert reason in judged("ratio initno seconds", 9, 1).reason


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
    plan = plan_of(5, seeds=seeds)
    cell = Cell(
        "gain", "sdxl", "coco", "oracle", "fid", -10, None, 5000 * seeds, corrected=(-12, -8)
    )
    assert with_verdict(plan, cell, {}).verdict == verdict
    words = [finding(Estimate(-10, (-12, -8), 5000), better) for better in (False, True, None)]
    assert words == ["gain", "loss", "lower"]


def outcomes(result):
    """What pytest makes of a table: its own test's outcome, and the set of its claims'."""

    def outcome(test, *claim):
        config = SimpleNamespace(option=SimpleNamespace(record=False))
        try:
            test(lambda *_: result, config, result.plan.table, result.plan.scale, *claim)
        except pytest.xfail.Exception:
            return "xfail"
        except pytest.fail.Exception:
            return "fail"
        return "pass"

    claims = {outcome(reproductions.test_claim, cell.place) for cell in result.claims}
    return outcome(reproductions.test_table), claims


def is_oracles(place):
    return (place.kind, place.method) == ("gain", "oracle")


ONE = Place("gain", "sdxl", "drawbench", "oracle", "clip")


@pytest.mark.parametrize(
    ("share", "error", "verdict", "words"),
    [
        (lambda p: 1, 0.02, "reproduced", "100% of the paper's gains (95%: 99 to 101)."),
        (
            lambda p: p.kind != "gain",
            0.02,
            "not reproduced",
            "0% of the paper's gains (95%: −1 to 1).",
        ),
        (lambda p: p != ONE, 0.02, "not reproduced", "CLIP score on sdxl and drawbench is refuted"),
        # Neither the levels nor the baselines can fail it.
        (lambda p: 1 if is_oracles(p) else -1, 0.02, "reproduced", "100%"),
        # No gain alone could be shown.
        (lambda p: 1, 0.6, "reproduced", "100%"),
        (lambda p: 1, 3, "inconclusive", "100%"),
    ],
)
def test_a_table_has_one_verdict_from_oracles_gains(share, error, verdict, words):
    result = table_result(2, share, lambda place: error)
    assert result.verdict == verdict
    assert answer(result).startswith(f"Table 2 is {verdict}: Oracle reaches ")
    assert words in answer(result)
    assert error < 0.5 or {cell.verdict for cell in result.deciding} == {"inconclusive"}
    own, claims = outcomes(result)
    assert (own == "pass", "fail" in claims) == (
        verdict == "reproduced",
        verdict == "not reproduced",
    )


@pytest.mark.parametrize(
    ("gains", "share", "words"),
    [
        (lambda p: p.model == "sd3.5-medium", 2, "; on sdxl it reaches 0% ("),
        (lambda p: p.metric == "hpsv2", 4, "; without HPSv2 it reaches 0% ("),
    ],
)
def test_one_model_or_metric_cannot_carry_a_table(gains, share, words):
    result = table_result(2, lambda p: share * gains(p) if is_oracles(p) else 1, lambda p: 0.6)
    assert (result.shares[0].verdict, result.verdict) == ("reproduced", "inconclusive")
    assert words in answer(result)


def test_a_model_can_be_refuted_where_none_of_its_gains_is():
    result = table_result(2, lambda p: p.model != "sdxl" or not is_oracles(p), lambda p: 0.3)
    assert "not reproduced" not in {cell.verdict for cell in result.deciding}
    assert result.verdict == "not reproduced"
    assert any(
        str(part).startswith("On sdxl, the table is not reproduced") for part in result_page(result)
    )


@pytest.mark.parametrize("is_absent", [True, False], ids=["no pair", "one pair"])
def test_a_gain_that_could_not_be_measured_is_not_outvoted(is_absent):
    found = engine_result(plan := plan_of(2))
    (own,), cells = ([c for c in found.cells if (c.place == ONE) == x] for x in (True, False))
    single = replace(own, value=-9, interval=None, corrected=None, errors=0 * own.errors)
    result = conclude(plan, replace(found, cells=cells + [single] * (not is_absent)))
    assert result.verdict == "inconclusive"
    assert "reaches 100%" in answer(result)
    assert "1 of Oracle's gains could not be measured" in answer(result)


def test_the_shares_are_in_each_format_and_in_the_report(tmp_path):
    result = table_result(2, error=lambda place: 0.6, store=tmp_path)
    shares = json.loads(json.dumps(result_json(result)))["shares"]
    assert [(x["model"], x["without"]) for x in shares[:4]] == [
        (None, None),
        ("sdxl", None),
        ("sd3.5-medium", None),
        (None, "hpsv2"),
    ]
    rows = [row for row in cell_records(result) if row["kind"] == "share"]
    assert [row["corrected_low"] for row in rows] == [x["corrected"][0] for x in shares]
    note_result(result, result.plan)
    page = render(tmp_path, 0)
    assert all(words in page for words in ("Whole table", "Without HPSv2", "A cross is", ">×<"))


def test_a_part_of_a_table_is_called_that_and_held_to_the_whole_ones_standard():
    part = table_result(2, models=["sdxl"])
    assert (part.verdict, outcomes(part)[0]) == ("reproduced in part", "pass")
    assert table_result(2, methods=["oracle"]).verdict == "reproduced"
    assert part.plan.tails(ONE) == plan_of(2).tails(ONE) == (0.025, 0.025 / 2 / 16)
    whole = next(share for share in table_result(2).shares if share.model == "sdxl")
    assert part.shares[0].cell.corrected == whole.cell.corrected
    for options in ({"limit": 50}, {"methods": ["initno"]}, {"metrics": ["vendi"]}):
        assert outcomes(table_result(2, **options))[0] == "fail"


@pytest.mark.parametrize("number", [4, 5])
def test_our_guesses_cannot_refute_the_paper(number):
    assert table_result(number).verdict == "reproduced"
    result = table_result(number, lambda place: place.kind != "gain")
    assert (result.verdict, outcomes(result)[0]) == ("inconclusive", "fail")
    assert "falls short of the paper's, but" in " ".join(map(str, result_page(result)))
    assert {c.verdict for c in result.claims if c.kind == "level"} == {"not comparable"}


def test_a_gain_that_falls_short_or_cannot_be_judged_is_not_outvoted():
    worse = table_result(5, lambda place: -1 if is_oracles(place) and place.metric == "fid" else 1)
    assert (worse.verdict, outcomes(worse)[0]) == ("inconclusive", "fail")
    assert "the gain falls short of the paper's, but we had to guess" in answer(worse)
    assert table_result(5, seeds=2).verdict == "reproduced in part"


def test_the_answer_has_the_verdicts_own_interval_and_its_reservations():
    # 2.64 errors on each side, where a plain interval has 1.96.
    options = {"metrics": ["hpsv2"], "models": ["sdxl"], "prompts": ["drawbench"]}
    assert "(95%: −7 to 207)" in answer(table_result(2, error=lambda _: 0.4, **options))
    assert "; too few samples: 50 of the table's 89" in answer(table_result(2, limit=50))
    said = answer(table_result(3, lambda place: 2 * (place.kind == "level"), reading="released"))
    assert said.endswith("released reading and our set-up differs from the paper's in 16 scores.")


def test_a_metric_that_a_method_optimises_has_no_verdict():
    verdicts = {c.verdict for c in table_result(3, lambda place: 3).cells if c.optimised}
    assert verdicts == {"not comparable"}


def test_a_blind_detector_reaches_the_table_and_decides_nothing():
    result = conclude(plan := plan_of(4), engine_result(plan, warning="it saw nothing."))
    assert result.verdict == "inconclusive"
    assert "Gaussian on sdxl: it saw nothing." in result_page(result)


@pytest.mark.slow
def test_pytest_fails_where_it_decided_nothing(tmp_path):
    options = ["-m", "mini", "--table=3", "--method=gaussian", "--limit=2", f"--store={tmp_path}"]
    done = python("-m", "pytest", "reproductions", *options, "-k", "test_claim")
    assert (done.returncode, "decided nothing" in done.stdout) == (1, True)


def test_a_miniatures_gain_is_set_beside_the_papers_sign():
    cell = Cell("gain", "mini-sdxl", "shapes", "oracle-conditional", "mini-clip", -1, None, 1)
    changes = [
        {},
        {"value": 1},
        {"method": "oracle"},
        {"method": "best-of-n"},
        {"finding": "unclear"},
    ]
    signs = [paper_sign(load_table(8), replace(cell, **change)) for change in changes]
    assert signs == ["agrees", "differs", "differs", None, None]


@pytest.mark.parametrize(
    ("ends", "start", "end"),
    [
        ((-6.3, 4.1), "No clear gain or loss from", "allows both no gain and the paper's +3.4."),
        ((-2.4, 0.6), "No clear gain or loss from", "pairs)."),
        ((7.7, 13.8), "A gain from", "pairs)."),
        ((-9.0, -1.0), "A loss from", "pairs)."),
    ],
)
def test_a_miniatures_answer_says_only_what_its_interval_says(ends, start, end):
    plan = plan_table(load_table(4), "mini", Options(methods=["oracle"], device="cpu"))
    place = Place("gain", "mini-sdxl", "shapes", "oracle", "overall")
    cell = Cell(*place, sum(ends) / 2, ends, 230, corrected=ends)
    said = answer(conclude(plan, Result(plan, plan.arms, Work(), [cell], [])))
    assert said.startswith(start)
    assert said.endswith(end)


OBJECTIVE = Place("level", "mini-turbo", "shapes", "oracle", "objective_gain")


@pytest.mark.parametrize("sign", [0, -1], ids=["identity", "flipped"])
@pytest.mark.slow
def test_a_wrong_oracle_fails_the_table(small, monkeypatch, sign):
    monkeypatch.setitem(
        sphere.UPDATES, "geodesic", lambda z, g, eta: sphere.geodesic_step(z, sign * g, eta)
    )
    cells = {cell.place: cell for cell in small(limit=None, batch_size=None).cells}
    assert cells[OBJECTIVE].verdict == "differs"
    assert cells[OBJECTIVE].value <= 0 < load_stored(3)[str(OBJECTIVE)]
    assert {c.verdict for c in cells.values() if c.method == "gaussian"} == {"repeats"}
    if sign == 0:  # so the pairing is exact
        assert {c.value for c in cells.values() if c.kind == "gain"} == {0}


def test_best_of_n_is_found_to_be_a_gain(small):
    result = small(limit=None, batch_size=None, methods=["best-of-n"])
    (cell,) = (c for c in result.cells if (c.kind, c.metric) == ("gain", "judge"))
    assert (cell.finding, cell.optimised, cell.verdict) == ("gain", True, "repeats")
    assert result.plan.partial
    assert {claim.method for claim in result.not_run} == {"reno", "oracle", "random-rotation"}
