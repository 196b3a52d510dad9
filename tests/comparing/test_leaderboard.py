"""The leaderboard, and what it asks of `compare`."""

import json
from pathlib import Path

import pytest

from oracle_repro import InputError
from oracle_repro.comparing.leaderboard import FIELD, leaderboard_options
from oracle_repro.methods.registry import METHODS
from oracle_repro.output.compared.plot import styles_of
from oracle_repro.output.compared.points import Point, points_of
from oracle_repro.plugins.naming import parse_call
from tests.support.commands import ROOT, run

NAMES = {parse_call(text)[0] for text in FIELD.values()}


def all_but(*kept):
    return [f"--without={name}" for name in NAMES - {*kept}]


def test_it_has_every_method_but_the_papers_ablations():
    ablations = {"single-step", "uniform", "euclidean", "euclidean-raw", "conditional"}
    assert METHODS.keys() - NAMES == {f"oracle-{name}" for name in ablations}


def test_each_method_has_its_own_mark():
    styles = styles_of([Point(name, 1, 0, [0, 0], False, False) for name in NAMES])
    assert len({style["marker"] for style in styles.values()}) == len(NAMES)


def test_the_command_adds_a_method_plots_and_resumes():
    options = ["--model=mini-turbo", "--limit=3", "--seeds=1", "--prompts=shapes-tuning", "--json"]
    options += [*all_but("gaussian", "best-of-n", "redraw", "zero-order")]
    options += [f"--method={ROOT}/figures/redraw.py:settled"]
    first = json.loads(run("leaderboard", *options[:-1]).stdout)
    runs = {cost["method"]: cost["runs"] for cost in first["costs"]}
    assert list(runs) == ["gaussian", "best-of-n(n=2)", "best-of-n(n=4)", "zero-order"]
    assert 1 == runs["gaussian"] < runs["best-of-n(n=2)"] < runs["zero-order"]
    assert sum("Not run: redraw" in note for note in first["left_out"]) == 2
    assert first["plot"] == str(Path("outputs/store/plots/leaderboard.png").absolute())
    assert Path(first["plot"]).read_bytes().startswith(b"\x89PNG")
    series = [point.series for point in points_of(first, first["groups"][0], "judge")]
    assert series == ["gaussian", "best-of-n", "best-of-n", "zero-order"]

    second = json.loads(run("leaderboard", *options).stdout)
    assert second["made"]["images"] == 3
    assert second["costs"][-1]["method"].endswith("settled")


def test_a_real_model_gets_geneval_and_needs_no_other_option():
    ahead = run("leaderboard", "--model=sdxl", "--dry-run", "--json")
    assert ahead.exit_code == 0, ahead.output
    assert leaderboard_options({"models": ["sdxl"]})["prompts"] == "geneval"
    assert "redraw(budget=1.4)" in ahead.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model=sdxl", "--model=mini-sdxl"], "run them apart"),
        (["--without=redrew"], "redrew"),
        (["--without=gaussian"], "cannot be left out"),
        (["--seeds=0"], "seeds"),
    ],
)
def test_bad_options(options, message):
    result = run("leaderboard", "--dry-run", *options)
    assert (result.exit_code, message in result.stderr) == (1, True)


def test_each_model_can_have_its_own_seeds(quick):
    models, seeds = {"few": "mini-turbo", "many": "mini-sdxl"}, {"few": 2, "many": 3}
    result = quick("random-rotation(angle=0.1)", models=models, seeds=seeds, num_inference_steps=1)
    assert {x["model"]: x["n"] for x in result.gains if x["metric"] == "judge"} == {
        "few": 6,
        "many": 9,
    }
    with pytest.raises(InputError, match="one for each of few, many"):
        quick("oracle", models=models, seeds={"few": 2})


def test_redraw_takes_each_budget_as_it_is_unless_its_plan_is_fixed(quick):
    fixed, setup = "redraw(drafts=2, draft_steps=2)", {"models": "mini-sdxl", "limit": 1}
    result = quick("redraw", fixed, num_inference_steps=8, budget=[1.1, 2.5], **setup)
    costs = {cost["label"]: cost for cost in result.costs}
    assert costs["redraw at 2.5 runs"]["fitted"] == {"budget": 2.5}
    assert 2 < costs["redraw at 2.5 runs"]["runs"] <= 2.5
    assert costs[f"{fixed} at 2.5 runs"]["runs"] < 1.6
    (note,) = result.data["left_out"]
    assert note.startswith("Not run: redraw at 1.1 runs on mini-sdxl.")


def test_a_name_of_ones_own_does_not_hide_the_settings(quick):
    page = quick(methods={"Mine": "oracle(steps=1)", "oracle-uniform": "oracle-uniform"}).markdown()
    assert "In full, Mine is oracle(steps=1)." in page.replace("\\", "")
