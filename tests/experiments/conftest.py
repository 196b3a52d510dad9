import pytest

from oracle_repro.paper.selection import Options
from oracle_repro.reproduce import run_table
from tests.support.commands import run
from tests.support.rehearsal import cut_budgets, write_world


@pytest.fixture(scope="session")
def world(tmp_path_factory, scorer_files, narrow_npnet):
    write_world(root := tmp_path_factory.mktemp("rehearsal"), scorer_files, narrow_npnet)
    return root


@pytest.fixture
def rehearse(world, scorers, monkeypatch):
    """Runs `table` at the paper's scale, on narrow copies of every model and scorer."""
    cut_budgets(monkeypatch, world, keeps_half=False)
    return lambda number, *options: run("table", number, "--device=cpu", *options)


@pytest.fixture
def small(tmp_path):
    """Runs a few prompts of Table 3, whose one-step model is the quickest."""

    def run(number=3, display=None, **changes):
        options = {"methods": ["oracle"], "limit": 4, "batch_size": 2, "store": tmp_path / "store"}
        return run_table(number, "mini", Options(**options | {"device": "cpu"} | changes), display)

    return run
