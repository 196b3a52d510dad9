"""The `table` command's formats and its dry run."""

import csv
import io
import json
import re
import shlex
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from PIL import Image

from tests.support.commands import run


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(options):
    result = run("table", *options.split())
    assert result.exit_code == 0, result.output
    return result


def test_a_partial_table_in_each_format():
    options = "4 --mini --limit=3 --seeds=1 --method=oracle"
    first = table(f"{options} --json")
    assert "100%" in first.stderr
    assert "Made 6 of 6 images" in first.stderr
    report = json.loads(first.stdout)
    assert (report["scale"], report["partial"]) == ("mini", True)
    promised = {"model", "prompts", "method", "metric", "value", "interval", "n", "expected"}
    for cell in report["cells"] + report["gains"]:
        assert promised <= cell.keys()
        assert cell["verdict"] == (
            "not comparable" if cell["metric"] == "seconds" else "inconclusive"
        )
        assert cell["interval"][0] <= cell["value"] <= cell["interval"][1]
    levels = {(cell["method"], cell["metric"]): cell["value"] for cell in report["cells"]}
    for gain in report["gains"]:
        difference = levels["oracle", gain["metric"]] - levels["gaussian", gain["metric"]]
        assert gain["value"] == pytest.approx(difference, abs=1e-9)

    rows = list(csv.DictReader(io.StringIO(table(f"{options} --format=csv").stdout)))
    found = {
        (r["method"], r["metric"]): float(r["value"])
        for r in rows
        if r["kind"] == "level" and r["value"]
    }
    assert found == levels
    runs = {cost["method"]: cost["runs"] for cost in report["costs"]}
    assert {r["method"]: float(r["runs"]) for r in rows if r["value"]} == runs
    assert runs["gaussian"] == 1 < runs["oracle"]
    for form in ("terminal", "markdown", "latex"):
        text = " ".join(table(f"{options} --format={form} --details").stdout.split())
        gain = f"{levels['oracle', 'objective_gain']:.2f}"
        for words in (
            "(partial)",
            "in miniature",
            "Too few prompts",
            "not run",
            "nothing final",
            gain,
            f"{runs['oracle']:.2f}",
        ):
            assert words in text


TEXTS = [
    '=HYPERLINK("http://127.0.0.1")\r=1',
    "[b]<script>a|b</script> $x^$ 50% \\end{tabular} *c*\nd, e",
    "a ring",
]


@pytest.mark.filterwarnings("default::oracle_repro.errors.PromptWarning")
def test_prompts_and_their_files_name_stay_text():
    Path("@[red]_.json").write_text(json.dumps(TEXTS))
    options = "3 --mini --prompts=@[red]_.json --method=best-of-n"
    text = " ".join(table(options).stdout.split())
    assert "on @[red]_.json" in text
    assert "Judge leaves out 2 of the 3 prompts" in text
    assert "Not run: the method best-of-n" in text

    listed = json.loads(table(f"{options} --samples --json").stdout)["samples"]
    assert [sample["prompt"] for sample in listed] == TEXTS
    assert Path(listed[0]["image"]).is_file()
    rows = csv.DictReader(io.StringIO(table(f"{options} --samples --format=csv").stdout))
    assert [row["prompt"] for row in rows] == ["'" + TEXTS[0], *TEXTS[1:]]
    tokens = MarkdownIt("js-default", {"html": True}).parse(
        table(f"{options} --samples --format=markdown").stdout
    )
    parts = [child for token in tokens for child in token.children or ()]
    assert {part.type for part in parts} == {"text"}
    assert TEXTS[1].replace("\n", "\\n") in [part.content for part in parts]


def test_a_table_leads_with_its_answer_and_shows_only_what_was_asked_for():
    options = "3 --mini --method=oracle --metric=judge"
    report, page = json.loads(table(f"{options} --json").stdout), table(options).stdout
    gain = report["gains"][0]
    numbers = "{:+.1f} points (95%: {:+.1f} to {:+.1f}".format(gain["value"], *gain["interval"])
    assert report["answer"].endswith(f" from Oracle: {numbers.replace('-', '−')}, 115 pairs).")
    assert (page.split("\n")[0], report["verdict"]) == (report["answer"], "repeats")
    assert "mini-turbo ran 1 step at guidance 0" in page
    assert page.count("95% interval") == 1
    detailed = table(f"{options} --details").stdout
    assert "Noise RMS" in detailed
    every = page + detailed + table(f"{options} --format=csv").stdout + json.dumps(report["gains"])
    assert not re.search("ReNO|reno|Small CLIP|not run|reproduced", every)


@pytest.mark.slow
def test_initnos_successes_are_counted():
    options = "2 --mini --model=mini-sd3 --method=initno --metric=saturation --limit=8"
    each = [
        x.get("succeeded")
        for x in json.loads(table(f"{options} --samples --json").stdout)["samples"]
    ]
    assert {type(success) for success in each[8:]} == {bool}
    assert f"{sum(each[8:])} of 8 samples reached the attention" in " ".join(
        table(options).stdout.split()
    )


@pytest.mark.slow
def test_a_samples_command_draws_it_again_exactly():
    options = "3 --mini --limit=1 --seeds=2 --batch-size=1 --reading=released --samples --json"
    samples = json.loads(table(options).stdout)["samples"][1::2]
    assert {"objective_gain", "norm", "seconds", "runs", "settings"} <= samples[0].keys()
    assert len(samples) == 5
    for sample in samples:
        picture = Path(run(*shlex.split(sample["command"])[1:]).stdout.strip())
        drawn = Image.open(picture.with_name(f"{sample['method']}.png"))
        assert drawn.tobytes() == Image.open(sample["image"]).tobytes()
        record = json.loads(picture.with_name("run.json").read_text())
        assert record["right"][1] == bool(sample["judge"])


def test_a_dry_run_counts_what_is_stored_and_writes_nothing():
    def ahead(limit):
        report = json.loads(table(f"{options} --limit={limit} --dry-run --json").stdout)
        (row,) = report["rows"]
        return (
            row["images_to_make"],
            row["images_stored"],
            row["scores_to_make"],
            row["seconds"] > 0,
        )

    options = "3 --mini --method=gaussian"
    assert ahead(5) == (5, 0, 20, True)
    assert not list(Path().iterdir())
    table(f"{options} --limit=2")
    assert (ahead(5), ahead(2)) == ((3, 2, 12, True), (0, 2, 0, False))


def test_a_forecast_follows_the_branches_the_size_and_the_card():
    def ahead(*options):
        command = ["compare", "--method=gaussian", "--prompts=drawbench", "--dry-run", *options]
        return json.loads(run(*command, "--json").stdout), " ".join(run(*command).stdout.split())

    (flux, text), each = ahead("--model=flux.1-dev"), 74.4 / 495
    assert flux["estimated_seconds"] == pytest.approx(200 * 28 * each)
    assert ("one H100" in text, "4090" in text) == (True, False)
    guided, _ = ahead("--model=flux.1-dev", "--negative-prompt=blur", "--true-cfg-scale=2")
    small, _ = ahead("--model=flux.1-dev", "--height=512", "--width=512")
    assert guided["estimated_seconds"] == pytest.approx(2 * flux["estimated_seconds"])
    assert small["estimated_seconds"] == pytest.approx(flux["estimated_seconds"] / 4)
    assert small["store_bytes"] == pytest.approx(flux["store_bytes"] / 4, rel=0.01)
    assert "one RTX 4090" in ahead("--model=sdxl")[1]


def test_a_dry_run_at_the_papers_scale_needs_no_gpu_and_no_network(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "empty")
    monkeypatch.delattr("oracle_repro.downloads.fetch.download")
    report = json.loads(table("7 --dry-run --json").stdout)
    assert sum(row["images_to_make"] for row in report["rows"]) == 3 * (89 + 200)
    assert {"sdxl", "hps-v2.0", "golden-noise", "drawbench"} <= report["downloads"].keys()
    assert "Estimated time" in table("4 --dry-run").stdout
    assert not list(Path().iterdir())
