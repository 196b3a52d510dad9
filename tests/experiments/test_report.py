"""`oracle-repro report`."""

import base64
import io
import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from oracle_repro.engine import run as engine
from oracle_repro.engine.store import Store
from tests.support.commands import python, run

TEXTS = ['<script>alert("x")</script> $x^$ {{ 7 * 7 }} &amp;', "a red ring"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts += [data] * bool(data.strip())

    def having(self, attribute):
        return [attributes[attribute] for _, attributes in self.tags if attribute in attributes]


def report(*options):
    result = run("report", *options)
    assert result.exit_code == 0, result.output
    return Page(result.stdout.strip())


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("default::oracle_repro.errors.PromptWarning")
def test_the_page_holds_the_store_and_nothing_from_outside(monkeypatch):
    Path("<b>.json").write_text(json.dumps(TEXTS))
    table = ["table", 3, "--mini", "--prompts=<b>.json", "--method=oracle", "--json"]
    answer = json.loads(run(*table).stdout)["answer"]
    samples = json.loads(run(*table, "--samples").stdout)["samples"]
    Path("<b>.json").unlink()
    monkeypatch.setattr(engine, "draw", None)
    assert run("table", 4, "--mini").exit_code == 1  # stopped before its first image

    page = report()
    assert page.having("id")[:5] == ["verdicts", "gains", "miniatures", "theory", "itself"]
    assert page.texts[page.texts.index("Verdicts") - 1].startswith("A diffusion model draws")
    assert "2,760 pairs" in page.texts
    assert not any("A cross" in text or "†" in text for text in page.texts)  # neither is drawn
    assert {tag for tag, _ in page.tags}.isdisjoint({"script", "link", "b"})
    assert all(link.startswith(("#", "data:")) for link in page.having("href") + page.having("src"))
    assert {*TEXTS, "not run", "unfinished: run it again to resume", "28.71"} <= set(page.texts)
    assert answer in page.texts
    assert any("No table of the paper is decided" in text for text in page.texts)
    assert "3.0" in page.texts  # the heaviest token

    assert f"Small CLIP {samples[0]['mini-clip']:.2f}".replace("-", "−") in page.texts

    first = min(TEXTS, key=page.texts[::-1].index)  # the last pair
    for source, sample in zip(
        page.having("src")[-2:], [s for s in samples if s["prompt"] == first], strict=False
    ):
        shown = Image.open(io.BytesIO(base64.b64decode(source.split(",")[1])))
        assert np.array_equal(shown, Image.open(sample["image"]))
    assert not report("--pairs=0").having("src")

    assert not any("other code" in text for text in page.texts)

    Path(samples[0]["image"]).write_bytes(b"")
    next(Path("outputs/store/runs").glob("*/*")).write_text("{")
    page = report("--out=new/r.html")
    assert len(set(page.having("src"))) == 2
    assert any("Damaged files that were left out: 2" in text for text in page.texts)


def test_the_most_helped_and_hurt_are_labelled_and_marked():
    command = ["table", 3, "--mini", "--method=oracle", "--limit=23", "--samples", "--json"]
    right = [bool(each["judge"]) for each in json.loads(run(*command).stdout)["samples"]]
    pairs, texts = list(zip(right[:23], right[23:], strict=True)), report().texts
    for word, pair in [("helped", (False, True)), ("hurt", (True, False))]:
        title = f"Most {word} on mini-turbo, by Judge ({pairs.count(pair)} of 23 pairs are {word})"
        marks = [text for text in texts[texts.index(title) :] if text in ("✓ right", "✗ wrong")]
        assert tuple(mark == "✓ right" for mark in marks[:2]) == pair


def test_it_replaces_only_its_own_file():
    shutil.copytree(Path(__file__).parent / "store-format-1", "old")
    report("--store=old", "--out=r.html")
    assert report("--store=old", "--out=r.html", "--pairs=0").having("src") == []
    Path("mine.html").write_text("Written by oracle-repro users")
    result = run("report", "--store=old", "--out=mine.html")
    assert (result.exit_code, "no report of ours" in result.stderr) == (1, True)
    assert Path("mine.html").read_text() == "Written by oracle-repro users"


def test_a_store_of_format_1_gives_a_report():
    shutil.copytree(Path(__file__).parent / "store-format-1", "old")
    page = report("--store=old")
    assert any(text.startswith("Table 3") and "(partial)" in text for text in page.texts)
    assert len(page.having("src")) == 2
    assert any("mini-turbo on p.txt, Judge" in text for text in page.texts)
    assert {"no verdict: run it again", "Gaussian"} <= set(page.texts)
    assert not any("Damaged" in text for text in page.texts)
    assert any("stored by other code" in text for text in page.texts)


@pytest.mark.parametrize(
    ("option", "message"), [("--pairs=1", "holds no results"), ("--out=a.py", ".html")]
)
def test_bad_input(option, message):
    result = run("report", option)
    assert (result.exit_code, message in result.stderr, list(Path().iterdir())) == (1, True, [])


def test_a_report_needs_no_torch_and_a_note_without_a_legend_gives_the_same(small, tmp_path):
    small()
    store = Store(tmp_path / "store")
    program = "import sys; sys.modules['torch'] = None; from oracle_repro.cli import app; app()"
    done = python("-c", program, "report", "--store", store.root)
    assert done.returncode == 0, done.stderr
    expected = (page := store.root / "report.html").read_text(encoding="utf-8")
    (note,) = store.notes("runs")
    del note["legend"]
    store.write_note("runs", note["key"], note)
    assert report("--store", store.root).having("src")
    assert page.read_text(encoding="utf-8") == expected
