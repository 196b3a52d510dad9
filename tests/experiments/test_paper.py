"""The tables' files against the paper, and the paper against itself. No model runs here."""

import re

import pytest

from oracle_repro.engine.cells import Place
from oracle_repro.engine.forecast import passes
from oracle_repro.engine.names import GAIN
from oracle_repro.methods.registry import load_method
from oracle_repro.models.catalogue import MODELS
from oracle_repro.paper.definitions import load_table, miniature_target
from oracle_repro.paper.findings import load_findings
from oracle_repro.paper.names import table_numbers
from oracle_repro.paper.rehearsal import dry_run
from oracle_repro.paper.selection import Options
from oracle_repro.paper.verdicts import load_stored, tolerance_for
from tests.support.commands import ROOT

TABLES = {number: load_table(number) for number in table_numbers()}
PICK = ("sdxl", "pick-a-pic")


def row(number, *key):
    return {k[3]: value for k, value in TABLES[number].printed.items() if k[:3] == key}


def leaders(number, metric):
    """The best method of each model and prompt set."""
    cells = sorted((v, k) for k, v in TABLES[number].printed.items() if k[3] == metric)
    return {key[:2]: key[2] for _, key in cells}


@pytest.mark.parametrize("number", range(1, 9))
def test_every_number_is_transcribed_in_its_place(data, number):
    if not (path := data.parent / "paper.txt").exists():
        pytest.skip("needs paper.txt beside the folder of test data")
    lines = path.read_text(encoding="utf-8").splitlines()
    # Tables 5 and 6 are whole only at the end of the text.
    mark = {5: "Initialization\tFID", 6: "Method\tHPSv2\tIR"}.get(number, f"Table {number}:")
    start = max(i for i, line in enumerate(lines) if line.startswith(mark))
    found = []
    for line in lines[start + 1 :]:
        cells = (re.fullmatch(r"\$?>?(-?[\d.]+)[s$]?", cell) for cell in line.split("\t"))
        if values := [float(cell[1]) for cell in cells if cell]:
            found.append((line.lower(), values))
        elif found:
            break
    keys = list(dict.fromkeys(key[:3] for key in TABLES[number].printed))
    ours = [list(row(number, *key).values()) for key in keys]
    if number == 5:  # it has the two models side by side
        keys, ours = keys[:2], [ours[0] + ours[2], ours[1] + ours[3]]
    if number == 6:  # our first row is Table 1's, and the last repeats the one before
        keys, ours = keys[1:-1], ours[1:-1]
    assert ours == [values for _, values in found]
    words = {"single-step": "multi-step", "uniform": "weighting", "euclidean": "eucl"}
    for (_, _, method), (line, _) in zip(keys, found, strict=True):
        assert words.get(method, method.split("-")[0]) in line


@pytest.mark.parametrize("number", range(1, 9))
def test_each_claim_has_a_tolerance_or_a_reason_why_not(number):
    table = TABLES[number]
    levels = {claim[1:] for claim in table.claims("paper") if claim.kind == "level"}
    assert levels == set(table.printed)
    for scale, protocol in table.protocols.items():
        for each in protocol.rows.values():
            load_method(each.method, **each.settings)
        for claim in table.claims(scale):
            if (claim.kind, claim.metric) != ("level", "seconds"):
                assert (scale == "paper" and table.obstacle(claim)) or tolerance_for(
                    protocol, scale, claim, 1
                ).reason
    assert sorted(load_stored(number)) == sorted(map(str, table.claims("mini")))
    assert {*table.protocols["mini"].rows} - {*table.protocols["paper"].rows} == {
        "random-rotation",
        "best-of-n",
    }


@pytest.mark.parametrize(("number", "most"), [(1, 1.03), (2, 1.04)])
def test_stable_noises_budget_is_fitted_to_the_printed_time(number, most):
    table = TABLES[number]
    for arm in dry_run(table, "paper", Options(methods=["stable-noise"]))[0].arms:
        if arm.row == "stable-noise":
            seconds = MODELS[arm.model].pass_seconds * passes(arm)[0]
            least = 1 if number == 1 else 2 - most  # Table 1 prints a lower bound
            assert least < seconds / table.printed[*arm.name, "seconds"] < most
            claim = Place("ratio", *arm.name, "seconds")
            assert "fitted" in table.obstacle(claim)


def test_table_2_is_forecast_to_answer_in_3_hours(tmp_path):
    _, ahead = dry_run(TABLES[2], "paper", Options(store=tmp_path))
    assert 2 < ahead.answer_seconds / 3600 <= 3 < ahead.seconds / 3600 <= 12


def test_table_1_spends_no_days_on_a_row_that_decides_nothing(tmp_path):
    (plan, ahead), (whole, longer) = (
        dry_run(TABLES[1], "paper", Options(store=tmp_path, all_prompts=x)) for x in (False, True)
    )
    assert ahead.seconds / 3600 <= 12 < 100 < longer.seconds / 3600
    assert (plan.partial, whole.partial, whole.subsets) == (False, False, [])
    assert plan.subsets[0].startswith("Stable Noise runs on 6 prompts of each set")


@pytest.mark.parametrize("number", range(1, 9))
def test_only_a_row_with_no_comparable_claim_has_a_subset(number):
    table = TABLES[number]
    cut = {name for name, row in table.protocols["paper"].rows.items() if row.subset}
    assert all(table.obstacle(claim) for claim in table.claims("paper") if claim.method in cut)


def test_the_reports_miniature_results_are_those_of_the_docs():
    lines = (ROOT / "docs" / "results.md").read_text(encoding="utf-8")
    for found in load_findings()["miniature"]:
        (low, high), value = found["interval"], found["value"]
        assert f"**{value:+.1f}** ({low:+.1f} to {high:+.1f})".replace("-", "−") in lines
        assert f"{found['pairs']:,} pairs" in lines
        assert low < 0 < high < miniature_target()  # as the report says in words


def test_table_4s_overall_scores_are_not_the_means_of_its_categories():
    for method, mean in [("gaussian", 53.28), ("oracle", 56.68)]:
        *categories, overall = row(4, "sdxl", "geneval", method).values()
        assert round(sum(categories) / 6, 2) == mean
        assert 0.08 < mean - overall < 0.11


def test_table_4s_counting_cannot_come_from_genevals_320_images():
    # Each image is worth 0.3125, so 34.50 lies between 110 and 111 of them.
    possible = {round(100 * right / 320, 2) for right in range(321)}
    assert row(4, "sdxl", "geneval", "gaussian")["counting"] not in possible
    assert row(4, "sdxl", "geneval", "oracle")["counting"] in possible


def test_the_prose_is_right_about_table_4s_gains_and_table_3s_speed():
    gains = [
        TABLES[4].in_paper(Place(GAIN, "sdxl", "geneval", "oracle", c))
        for c in TABLES[4].protocols["paper"].columns
    ][:6]
    assert min(gains) > 0
    assert (gains[2], gains[5]) == (10.5, 3.3)
    assert TABLES[3].in_paper(Place("ratio", "sdxl-turbo", "drawbench", "reno", "seconds")) == 15


def test_the_prose_is_right_that_oracle_leads_these_columns():
    led = [(1, "hpsv2"), (1, "imagereward"), (1, "clip"), (1, "vendi"), (2, "imagereward")]
    led += [(2, "clip"), (3, "hpsv2"), (3, "imagereward"), (7, "aesthetics")]
    for number, metric in led:
        assert set(leaders(number, metric).values()) == {"oracle"}


def test_the_prose_is_wrong_that_oracle_dominates_pickscore():
    behind = {group: best for group, best in leaders(2, "pickscore").items() if best != "oracle"}
    assert behind == {
        ("sdxl", "drawbench"): "stable-noise",
        ("sd3.5-medium", "drawbench"): "initno",
    }
    # It does beat ReNO, as the prose says, but here plain Gaussian noise beats both.
    turbo = [
        row(3, "sdxl-turbo", "drawbench", m)["pickscore"] for m in ("reno", "oracle", "gaussian")
    ]
    assert turbo == sorted(turbo)


def test_the_baselines_times_differ_between_tables_1_and_2():
    for method, times in [("initno", [35, 18.9]), ("stable-noise", [600, 35]), ("oracle", [2, 2])]:
        assert [row(number, *PICK, method)["seconds"] for number in (1, 2)] == times


def test_tables_6_to_8_repeat_rows_of_tables_1_and_2():
    for number, source in [(6, 1), (7, 2), (8, 2)]:
        for key, value in TABLES[number].printed.items():
            if key[2] in ("gaussian", "oracle"):
                assert TABLES[source].printed[key] == value


def test_each_ablation_has_a_lower_clip_score_than_no_method_at_all():
    names = ("oracle", "gaussian", "single-step", "uniform", "euclidean")
    scores = [row(6, *PICK, name)["clip"] for name in names]
    assert scores == sorted(scores, reverse=True)


def test_without_guidance_in_the_objective_two_scores_fall_as_the_prose_says():
    plain, conditional = (row(8, *PICK, name) for name in ("gaussian", "oracle-conditional"))
    assert all(conditional[metric] < plain[metric] for metric in ("hpsv2", "clip"))


@pytest.mark.parametrize("model", ["sdxl", "sd3.5-medium"])
def test_table_5s_cosines_are_nearer_those_without_guidance(model):
    cosine = row(5, model, "coco", "gaussian")["clip"]
    unguided, guided = (row(n, model, "pick-a-pic", "gaussian")["clip"] / 250 for n in (1, 2))
    assert 3 * abs(cosine - unguided) < abs(cosine - guided)


def test_each_contradiction_that_the_report_shows_has_its_test_here():
    assert load_findings()["against_itself"].keys() <= globals().keys()


def test_the_stored_miniature_leaves_room_both_ways():
    assert 50 <= load_stored(4)["level mini-sdxl shapes gaussian overall"] <= 90


@pytest.mark.parametrize("number", range(1, 9))
def test_on_every_model_an_oracle_that_did_nothing_would_be_out_of_tolerance(number):
    protocol = TABLES[number].protocols["mini"]
    for model in protocol.models:
        claim = Place("level", model, "shapes", "oracle", "objective_gain")
        assert (
            load_stored(number)[str(claim)] > 2 * tolerance_for(protocol, "mini", claim, 0).within
        )
