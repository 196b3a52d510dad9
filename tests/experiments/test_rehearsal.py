"""Each table's paper-scale definition, through the real loaders, baselines and scorers.

The checkpoints are narrow and random, in their true layouts. Only budgets are cut: one prompt a
set, 64×64 images, and a few steps and iterations.
"""

import json
import math
import shutil
from dataclasses import replace

import pytest

from figures import annulus, forest, overshoot, paths, shift, suppression, sweeps
from figures.__main__ import FIGURES, main
from figures.setups import SETUPS
from figures.study import Study
from oracle_repro.backbones.models import MODELS
from oracle_repro.experiments import definitions
from oracle_repro.metrics import fid
from tests.support.commands import run
from tests.support.photos import assorted
from tests.support.pipelines import NAMES, build
from tests.support.prompt_sets import use_made_up_sets

BUDGETS = {
    "initno": {"rounds": 1, "iterations": 1, "final_iterations": 1},
    # At its own rate, one step would change Eq. 12 by no more than float32's last digit.
    "stable-noise": {"iterations": 1, "round_trip_steps": 1, "learning_rate": 10_000},
    "reno": {"iterations": 2},
    "oracle": {"steps": 1},
    "oracle-conditional": {"steps": 1},
}


@pytest.fixture(scope="module")
def world(tmp_path_factory, scorer_files, narrow_npnet):
    root = tmp_path_factory.mktemp("rehearsal")
    for folder in scorer_files.iterdir():
        (root / folder.name).symlink_to(folder)
    for name in NAMES:
        build(name, sample_size=8).save_pretrained(root / name)
    shutil.copytree(narrow_npnet.parent, root / "golden-noise")
    (coco := root / "coco-images" / "val2017").mkdir(parents=True)
    for number, image in enumerate(assorted()[:2]):
        image.save(coco / f"{number}.jpg")
    return root


@pytest.fixture
def rehearse(world, scorers, monkeypatch):
    use_made_up_sets(monkeypatch, world)
    for name in NAMES:
        model = replace(MODELS[name], source=str(world / name), revision=None)
        monkeypatch.setitem(MODELS, name, model)
    monkeypatch.setattr(fid, "COCO_IMAGES", 2)
    read_protocol = definitions.read_protocol

    def cut(*arguments):
        protocol = read_protocol(*arguments)
        rows = {
            n: replace(r, settings=r.settings | BUDGETS.get(n, {}))
            for n, r in protocol.rows.items()
        }
        # Half precision is slow on a CPU, so only Table 8, the smallest, keeps its own.
        dtype = {} if "oracle-conditional" in rows else {"dtype": "float32"}
        models = {n: replace(s, num_inference_steps=1, **dtype) for n, s in protocol.models.items()}
        return replace(protocol, rows=rows, models=models)

    monkeypatch.setattr(definitions, "read_protocol", cut)
    return lambda number, *options: run("table", number, "--device=cpu", *options)


@pytest.mark.parametrize("number", range(1, 9))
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
        text = rehearse(number, *size, "--store", world / "store", "--format", form).stdout
        assert all(words in text for words in ("in the paper", "28.01", "inconclusive"))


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


def test_all_that_is_missing_is_named_before_any_image(rehearse, world, tmp_path, monkeypatch):
    for name in ("drawbench", "pick-a-pic", *(p.name for p in world.iterdir() if p.is_symlink())):
        (tmp_path / name).symlink_to(world / name)
    (tmp_path / "hps-v2.0").unlink()
    monkeypatch.setenv("ORACLE_REPRO_FILES", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setitem(
        MODELS, "sd3.5-medium", replace(MODELS["sd3.5-medium"], source="gated/model")
    )
    result = rehearse(2, "--limit=2", "--store", tmp_path / "store")
    assert result.exit_code == 1
    assert "HPS_v2_compressed.pt" in result.stderr
    assert "gated/model" in result.stderr
    assert not (tmp_path / "store" / "latents").exists()
