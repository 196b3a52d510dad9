"""`oracle-repro prompts`, `score` and `export-geneval`."""

import json
from pathlib import Path

import pytest
from PIL import Image

from oracle_repro import load_metric
from oracle_repro.images import read_image
from oracle_repro.metrics.base import Metric
from tests.support.commands import python, run
from tests.support.scenes import true_scenes

SHAPES = ["circle", "square", "triangle", "cross", "ring"]
TEXTS = [f"a {color} {shape}" for color in ("red", "blue", "white") for shape in SHAPES][:12]


@pytest.fixture(autouse=True)
def prompts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p.txt").write_text("\n".join(TEXTS))


def save(names, texts=TEXTS):
    for name, image in zip(names, true_scenes(texts), strict=True):
        Path("images", name).parent.mkdir(parents=True, exist_ok=True)
        image.save(Path("images", name))


def scored(*options, prompts="p.txt"):
    result = run("score", "images", "--prompts", prompts, "--json", *options)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_prompts_shows_what_was_read():
    texts = [" [red]a[/] :cat: ", "\x1b[2J猫\nx"]
    Path("p.json").write_text(json.dumps(texts))
    assert json.loads(run("prompts", "p.json", "--json").stdout) == texts
    assert run("prompts", "p.json").stdout.splitlines() == [
        "    1  ' [red]a[/] :cat: '",
        "    2  '\\x1b[2J猫\\nx'",
    ]
    imports = python("-X", "importtime", "-m", "oracle_repro", "prompts", "shapes").stderr
    assert "Prompts read: 115" in imports
    assert " torch\n" not in imports


def test_the_miniatures_metrics_are_those_of_the_python_interface():
    save([f"{i}.png" for i in range(12)])
    Path("images/._0.png").write_text("left by macOS")
    Path("images/notes.txt").write_text("not an image")
    report = scored("--mini")
    assert "miniature" in report["note"]
    assert report["images"][10] == {"file": "images/10.png", "prompt": TEXTS[10]}
    assert report["scores"][0]["value"] == 100
    assert len(report["scores"]) == 5
    for score in report["scores"]:
        assert score["value"] == load_metric(score["metric"]).score(true_scenes(TEXTS), TEXTS).value
    (itself,) = scored("--metric=mini-frechet", "--reference=images")["scores"]
    assert itself["value"] == pytest.approx(0, abs=1e-6)
    assert "100.000" in run("score", "images", "--prompts=p.txt", "--metric=judge").stdout


def test_the_default_is_the_papers_metrics(scorers):
    save(["a.png", "b.jpg"], TEXTS[:2])
    Path("p.txt").write_text("one\ntwo")
    report = scored()
    assert (report["note"], len(report["scores"])) == (None, 7)
    assert all(score["checkpoints"] for score in report["scores"][:-1])


@pytest.mark.parametrize(
    "layout", ["in a row", "subfolders", "geneval", "named", "named subfolders", "file_name"]
)
def test_each_image_meets_its_own_prompt(layout):
    twice, options, prompts = [text for text in TEXTS for _ in "ab"], [], "p.txt"
    if layout == "in a row":
        save([f"Image_{i // 2}_{i % 2}.PNG" for i in range(24)], twice)
        options = ["--per-prompt=2"]
    elif layout == "subfolders":
        save([f"{i // 2}/{i % 2}.png" for i in range(24)], twice)
    elif layout == "geneval":
        save([f"{i // 2:05}/samples/{i % 2:04}.png" for i in range(24)], twice)
        Image.new("RGB", (9, 9)).save("images/00000/grid.png")
    elif layout == "named":
        save([f"{text.replace(' ', '_')}_{i % 2}.png" for i, text in enumerate(twice)], twice)
        options = ["--per-prompt=2"]
    elif layout == "named subfolders":
        save([f"{text}/0.png" for text in TEXTS])
    else:
        save(names := [f"{99 - i}.png" for i in range(12)])
        rows = map(",".join, zip(names, TEXTS, strict=True))
        Path(prompts := "p.csv").write_text("\n".join(["file_name,text", *rows]))
    assert scored("--metric=judge", *options, prompts=prompts)["scores"][0]["value"] == 100


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (11, "", "11 images for 12 prompts."),
        (24, "", "pass --per-prompt 2"),
        (12, "--metric hps", "no metric 'hps'"),
        (12, "--metric mini-clip --metric geneval", "cannot tell what"),
        (12, "--metric mini-clip --metric hpsv2", "which is not a folder"),
        (12, "--metric fid --reference nowhere", "nowhere is not a folder"),
        (12, "--mini --metric judge", "not both"),
        (0, "", "images is not a folder"),
    ],
)
def test_faults_are_found_before_any_image_is_scored(monkeypatch, count, options, message):
    monkeypatch.delattr(Metric, "measure")
    monkeypatch.setenv("ORACLE_REPRO_FILES", "absent")
    save([f"{i}.png" for i in range(count)], (2 * TEXTS)[:count])
    result = run("score", "images", "--prompts=p.txt", *options.split())
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("names", "rows", "message"),
    [
        (["a_red_circle", "a_red_squ"], "text\na red square\na red circle", "is named after one"),
        (["0", "1"], "filename,text\n0.png,a ring", "1 of the images have no prompt"),
        (["0", "1"], "filename,text\n1.png,a ring\n,a cross", "Only 1 of the 2"),
        (["0", "1"], "filename,text\n1.png,a ring\nx/0.png,a cross", "missing, such as"),
    ],
)
def test_names_that_do_not_fit_are_refused(names, rows, message):
    save([f"{name}.png" for name in names], TEXTS[:2])
    Path("p.csv").write_text(rows)
    assert message in run("score", "images", "--prompts=p.csv", "--metric=saturation").stderr


def test_every_unreadable_image_is_named(monkeypatch):
    monkeypatch.setenv("ORACLE_REPRO_FILES", "absent")
    save([f"{i}.png" for i in range(12)])
    Path("images/1.png").write_bytes(Path("images/0.png").read_bytes()[:150])
    Path("images/2.png").write_text("<html>")
    Image.new("I;16", (8, 8)).save("images/3.png")
    Image.new("1", (9000, 9000)).save("images/4.png")
    lines = run("score", "images", "--prompts=p.txt").stderr.splitlines()
    reasons = ["truncated", "not an image", "more than 8 bits", "9000×9000"]
    for number, (line, reason) in enumerate(zip(lines, reasons, strict=True), start=1):
        assert f"images/{number}.png" in line
        assert reason in line


def test_a_photograph_is_read_upright():
    exif = Image.Exif()
    exif[0x0112] = 6  # turned by a quarter
    Image.new("CMYK", (20, 10)).save("a.jpg", exif=exif)
    image = read_image(Path("a.jpg"), "a.jpg")
    assert (image.size, image.mode) == ((10, 20), "RGB")


def test_an_export_scores_as_its_source():
    texts = json.loads(run("prompts", "shapes", "--json").stdout)
    save([f"{i}.png" for i in range(len(texts))], texts)
    assert run("export-geneval", "images", "--prompts=shapes", "--out=out").exit_code == 0
    Path("images").rename("source")
    Path("out").rename("images")
    assert scored("--metric=judge", prompts="shapes")["scores"][0]["value"] == 100
