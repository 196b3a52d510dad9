import shutil
from dataclasses import replace

import pytest

from oracle_repro.metrics import coco
from oracle_repro.paper import definitions
from oracle_repro.paper.selection import Options
from oracle_repro.reproduce import run_table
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


@pytest.fixture(scope="session")
def world(tmp_path_factory, scorer_files, narrow_npnet):
    root = tmp_path_factory.mktemp("rehearsal")
    for folder in scorer_files.iterdir():
        (root / folder.name).symlink_to(folder)
    for name in NAMES:
        build(name, sample_size=8).save_pretrained(root / name)
    shutil.copytree(narrow_npnet.parent, root / "golden-noise")
    (photos := root / "coco-images" / "val2017").mkdir(parents=True)
    for number, image in enumerate(assorted()[:2]):
        image.save(photos / f"{number}.jpg")
    return root


@pytest.fixture
def rehearse(world, scorers, monkeypatch):
    """Runs `table` at the paper's scale, on narrow copies of every model and scorer."""
    use_made_up_sets(monkeypatch, world)
    monkeypatch.setattr(coco, "COCO_IMAGES", 2)
    read_protocol = definitions.read_protocol

    def cut(*arguments):
        protocol = read_protocol(*arguments)
        rows = {
            n: r.model_copy(update={"settings": r.settings | BUDGETS.get(n, {})})
            for n, r in protocol.rows.items()
        }
        # Half precision is slow on a CPU, so only Table 8, the smallest, keeps its own.
        dtype = {} if "oracle-conditional" in rows else {"dtype": "float32"}
        models = {
            n: s.model_copy(update={"num_inference_steps": 1} | dtype)
            for n, s in protocol.models.items()
        }
        return replace(protocol, rows=rows, models=models)

    monkeypatch.setattr(definitions, "read_protocol", cut)
    return lambda number, *options: run("table", number, "--device=cpu", *options)


@pytest.fixture
def small(tmp_path):
    """Runs a few prompts of Table 3, whose one-step model is the quickest."""

    def run(number=3, display=None, **changes):
        options = {"methods": ["oracle"], "limit": 4, "batch_size": 2, "store": tmp_path / "store"}
        return run_table(number, "mini", Options(**options | {"device": "cpu"} | changes), display)

    return run
