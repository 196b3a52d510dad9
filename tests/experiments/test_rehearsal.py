"""Each table's paper-scale definition, through the real loaders, baselines and scorers.

The checkpoints are narrow and random, in their true layouts. Only budgets are cut: one prompt a
set, 64×64 images, and a few steps and iterations.
"""

import json
import math
from dataclasses import replace

import pytest

from figures import annulus, forest, overshoot, paths, shift, suppression, sweeps
from figures.__main__ import FIGURES, main
from figures.setups import SETUPS
from figures.study import Study


@pytest.mark.parametrize("number", range(1, 9))
@pytest.mark.slow
def test_every_claim_of_the_paper_gets_a_number(rehearse, world, number):
    # Vendi and FID need two images, and GenEval a prompt without a colour and one with.
    size = ["--limit=2", "--seeds=1"] if number in (3, 4, 5) else ["--limit=1"]
    result = rehearse(number, *size, "--store", world / "store", "--json")
    assert result.exit_code == 0, result.output
    report = json.loads(result.stdout)
    cells = report["cells"] + report["gains"] + report["ratios"]
    assert (report["scale"], report["note"]) == ("paper", None)
    assert all(math.isfinite(cell["value"]) for cell in cells)
    absent = {claim["metric"] for claim in report["not_run"]}
    categories = {"two_object", "counting", "position", "color_attr"}
    assert absent == {1: {"vendi"}, 2: {"vendi"}, 4: categories, 6: {"vendi"}}.get(number, set())
    assert all(cell["value"] for cell in cells if cell["metric"] == "objective_gain")
    assert {cell["method"] for cell in cells if cell["optimised"]} == (
        {"reno"} if number == 3 else set()
    )
    for form in ("terminal", "latex") if number == 3 else ():
        text = rehearse(
            number, *size, "--store", world / "store", "--format", form, "--details"
        ).stdout
        assert all(words in text for words in ("in the paper", "28.01", "inconclusive"))


@pytest.mark.slow
def test_every_figure_is_drawn_from_a_real_models_definition(
    rehearse, world, tmp_path, monkeypatch
):
    monkeypatch.setitem(SETUPS, "sdxl-turbo", replace(SETUPS["sdxl-turbo"], curvature_side=64))
    monkeypatch.setattr(sweeps, "SWEEPS", {"eta": [(0.05, 1)] * 5, "steps": [(0.05, 1)] * 5})
    for module, name in [
        (paths, "STEPS"),
        (suppression, "SEEDS"),
        (annulus, "SAMPLES"),
        (shift, "SAMPLES"),
    ]:
        monkeypatch.setattr(module, name, 2 if name == "SAMPLES" else 1)
    monkeypatch.setattr(overshoot, "ANGLES", [0.01, 0.1])
    assert rehearse(3, "--limit=2", "--method=oracle", "--store", world / "store").exit_code == 0
    main("sdxl-turbo", None, 2, tmp_path, world / "store", "cpu")
    assert {p.name for p in tmp_path.iterdir()} == {
        f"{n}.{end}" for n in FIGURES for end in ("png", "pdf")
    }
    gains = forest.measure(Study("sdxl-turbo", world / "store"))["gains"]
    row = "Table 3, sdxl-turbo, drawbench, Oracle (n = 2)"
    assert [g.paper for g in gains if (g.row, g.metric) == (row, "HPSv2")] == [0.3]
