"""A store of format 2, as commit 53a00e9 wrote it: Table 3 and a comparison, on one prompt."""

import shutil
from pathlib import Path

import pytest

from oracle_repro import compare
from oracle_repro.engine.store import Store
from oracle_repro.output.stored import read_comparisons, read_runs
from tests.support.commands import run
from tests.support.results import made

RELEASED = Path(__file__).parent / "store-format-2"


@pytest.fixture(autouse=True)
def copy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("one.txt").write_text("a red ring")
    shutil.copytree(RELEASED, "store")
    yield
    for path in RELEASED.glob("rows/*/*/*"):
        assert Path("store", path.relative_to(RELEASED)).read_bytes() == path.read_bytes()


def test_every_sample_is_whole():
    store = Store(Path("store"))
    assert ([store.is_whole(x) for x in store.everything()], store.damaged) == ([True] * 4, set())


def test_its_table_is_not_drawn_again(small):
    (old,), result = read_runs(Store(RELEASED)), small(prompts=["one.txt"])
    assert made(result) == (0, 0)
    assert [cell.value for cell in result.cells] == [cell["value"] for cell in old["cells"]]


def test_nor_is_its_comparison():
    (old,) = read_comparisons(Store(RELEASED))
    options = {"models": "mini-turbo", "metrics": "mini-clip", "prompts": "one.txt"}
    options |= {"controls": False, "device": "cpu", "store": "store", "progress": False}
    result = compare(methods="best-of-n(n=2)", **options)
    built_in = [cell for cell in old["data"]["cells"] if "mine.py" not in cell["method"]]
    assert (result.data["made"], result.cells) == ({"images": 0, "scores": 0}, built_in)


def test_the_report_shows_both():
    assert run("report", "--store=store", "--out=report.html").exit_code == 0
    page = Path("report.html").read_text()
    assert ("Table 3" in page, "mine.py:antithetic" in page) == (True, True)
