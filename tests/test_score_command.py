"""`oracle-repro prompts`, `score` and `export-geneval`."""

import json
import re
from pathlib import Path

import pytest
from PIL import Image

from oracle_repro import PromptWarning, load_metric, load_prompts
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
    assert report["images"][10] == {
        "folder": "images",
        "file": "images/10.png",
        "prompt": TEXTS[10],
        "id": None,
        "group": None,
    }
    assert report["scores"][0]["value"] == 100
    assert len(report["scores"]) == 5
    for score in report["scores"]:
        own = load_metric(score["metric"]).score(true_scenes(TEXTS), TEXTS)
        assert score["value"] == pytest.approx(own.value, rel=1e-5)
        assert score["per_image"] == (own.per_image and pytest.approx(own.per_image, rel=1e-5))
    (itself,) = scored("--metric=mini-frechet", "--reference=images")["scores"]
    assert itself["value"] == pytest.approx(0, abs=1e-6)
    assert "100.000" in run("score", "images", "--prompts=p.txt", "--metric=judge").stdout


def test_the_default_is_the_papers_metrics(scorers):
    save(["0.png", "1.jpg"], TEXTS[:2])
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


def test_every_unreadable_image_is_named_before_any_download(monkeypatch):
    monkeypatch.delattr(Metric, "prepare")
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


def test_an_export_pairs_as_score_does():
    prompts = load_prompts("shapes")[:6]
    rows = [{"id": f"x{9 - n}", "idea": p.text, **p.spec} for n, p in enumerate(prompts)]
    Path("p.json").write_text(json.dumps(rows))
    save([f"{row['id']}_0.png" for row in rows], [row["idea"] for row in rows])
    done = run("export-geneval", "images", "--prompts=p.json", "--column=idea", "--out=out")
    assert (done.stdout, "paired by the id in each name" in done.stderr) == ("out\n", True)
    assert run("export-geneval", "out", "--out=again").exit_code == 0  # by its own records
    assert json.loads(run("score", "again", "--metric=judge", "--json").stdout)["scores"][0][
        "per_image"
    ] == 6 * [100]
    Path("images/x9_0.png").rename("images/other.png")
    refused = run("export-geneval", "images", "--prompts=p.json", "--column=idea", "--out=none")
    assert ("'other.png'" in refused.stderr, Path("none").exists()) == (True, False)


def test_a_mean_of_categories_is_called_that_and_each_has_its_count():
    texts = [*["a red circle"] * 19, "two rings"]
    Path("p.txt").write_text("\n".join(texts))
    save([f"{i}.png" for i in range(20)], [*texts[:19], "a ring"])
    (score,) = scored("--metric=judge")["scores"]
    assert (score["value"], score["per_image"]) == (50, [100] * 19 + [0])
    assert score["categories"] == {
        "counting": {"value": 0, "n": 1},
        "colors": {"value": 100, "n": 19},
    }
    page = run("score", "images", "--prompts=p.txt", "--metric=judge").stdout
    assert "mean of its categories" in page
    assert re.search(r"Counting +0\.000 .* 1\n +Colour +100\.000 .* 19\n", page)


def test_a_prompt_that_the_judge_cannot_read_costs_only_its_own_score():
    save([f"{i}.png" for i in range(12)])
    Path("p.txt").write_text("\n".join(texts := ["a cat", *TEXTS[1:]]))
    report = scored("--metric=judge", "--metric=saturation")
    judge, saturation = report["scores"]
    assert (judge["value"], judge["n"], judge["per_image"][:2]) == (100, 11, [None, 100])
    assert saturation["n"] == 12
    assert re.search("leaves out 1 of the 12 prompts.*'a cat'", report["left_out"][0])
    with pytest.warns(PromptWarning, match="leaves out 1 of the 12"):
        own = load_metric("judge").score(iter(true_scenes(TEXTS)), texts)
    assert own.per_image == judge["per_image"]


def test_a_table_takes_a_column_and_keeps_its_judge():
    Path("p.csv").write_text("n,idea\n1,a red circle\n2,a ring a cross\n3,two squares")
    command = "table 3 --mini --prompts p.csv --column idea --method gaussian --seeds 2 --json"
    assert run(*command.split(), "--check").exit_code == 0
    report = json.loads(run(*command.split()).stdout)
    counts = {cell["metric"]: (cell["n"], cell["lost"]) for cell in report["cells"]}
    assert (counts["judge"], counts["mini-clip"]) == ((4, 0), (6, 0))
    assert "'a ring a cross'" in report["left_out"][0]
    assert json.loads(run(*command.split()).stdout)["made"]["scores"] == 0
    assert "a file of your own" in run("table", 3, "--mini", "--column=idea").stderr


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "RGB"])
def test_transparent_pixels_are_white_whatever_lies_under_them(mode):
    image = Image.new("RGB", (8, 8), "red").convert(mode)
    if mode.endswith("A"):
        image.putalpha(0)
    else:
        image.info["transparency"] = image.getpixel((0, 0))
    Path("images").mkdir()
    image.save("images/0.png")
    assert read_image(Path("images/0.png"), "").getcolors() == [(64, (255, 255, 255))]
    assert load_metric("saturation").score([image], ["a"]).value == 0
    Path("images/0.txt").write_text("a")
    assert "as if on white" in run("score", "images", "--metric=saturation").stdout


def test_half_clear_red_is_pink():
    pink = load_metric("saturation").score([Image.new("RGBA", (2, 2), (255, 0, 0, 51))], ["a"])
    assert pink.value == pytest.approx(20)
