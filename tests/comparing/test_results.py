"""What a comparison finds, and the forms that it comes in."""

import csv
import io
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import torch
from rich.console import Console

from oracle_repro import InputError, compare, load_metric, load_prompts, prepare_noise
from oracle_repro.output.compared.page import answer, comparison_page
from oracle_repro.output.compared.records import frontier
from oracle_repro.output.formats import print_page
from tests.support.commands import python, run

AWKWARD = r"=a_b $x^$ <b>&%\emph"


def antithetic(job):
    return -job.initial


def brightness(images, prompts):
    return [np.asarray(image).mean() for image in images]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def result(store):
    methods = {"oracle": "oracle(eta=0.02, steps=2)", AWKWARD: antithetic}
    asked = {"metrics": ["judge", brightness, "mini-clip"], "seeds": 3, "limit": 4}
    return compare(models=["mini-turbo"], methods=methods, store=store, device="cpu", **asked)


def test_the_records_agree_with_what_pandas_makes_of_the_samples(result):
    samples, gains = pd.DataFrame(result.samples), pd.DataFrame(result.gains)
    wide = samples.pivot(index=["prompt", "seed"], columns="label", values="brightness")
    assert wide.shape == (12, 5)
    for gain in gains[gains.metric == "brightness"].itertuples():
        assert gain.value == pytest.approx((wide[gain.label] - wide["gaussian"]).mean())
        assert (gain.low < gain.value < gain.high, gain.n, gain.against) == (True, 12, "gaussian")
    (turn,) = [x for x in result.controls if x["metric"] == "brightness" and "turn" in x["against"]]
    assert turn["value"] == pytest.approx((wide["oracle"] - wide[turn["against"]]).mean())
    assert json.loads(json.dumps(result.data)) == result.data
    assert "verdict" not in json.dumps(result.data)


def test_an_accuracy_is_the_mean_of_the_samples_categories(result):
    by_category = pd.DataFrame(result.samples).groupby(["label", "category"]).judge.mean()
    levels = {x["label"]: x["value"] for x in result.cells if x["metric"] == "judge"}
    assert by_category.groupby("label").mean().to_dict() == pytest.approx(levels)


@pytest.mark.parametrize("factor", [1e9, 1e-9])
def test_no_name_is_broken_to_make_room_for_numbers(result, factor):
    data = json.loads(json.dumps(result.data).replace('"oracle"', '"oracle(objective=a.py:b)"'))
    for cell in (x for x in data["cells"] + data["gains"] if x["metric"] == "brightness"):
        cell |= {name: factor * cell[name] for name in ("value", "low", "high")}
        cell["interval"] = [cell["low"], cell["high"]]
    print_page(comparison_page(data), Console(file=(text := io.StringIO()), width=80))
    starts = [line.split()[0] for line in text.getvalue().splitlines() if line.startswith("orac")]
    assert (set(starts), " 0.000000" in text.getvalue()) == ({"oracle(objective=a.py:b)"}, False)


def test_a_sample_is_the_image_that_the_pipeline_draws(result, minis):
    sample, pipe = next(x for x in result.samples if x["label"] == "oracle"), minis("mini-turbo")
    noise = prepare_noise(pipe, sample["prompt"], "oracle(eta=0.02, steps=2)", seed=sample["seed"])
    drawn = pipe(sample["prompt"], latents=noise.latents, **noise.sampling).images[0]
    assert np.abs(np.asarray(drawn, int) - np.asarray(PIL.Image.open(sample["image"]))).max() <= 2


def test_the_controls_match_the_methods_angle_and_cost(result):
    costs, noise = ({x["label"]: x for x in each} for each in (result.costs, result.noise))
    (turn,) = [label for label in costs if label.startswith("Random turn")]
    assert list(costs) == ["gaussian", "oracle", AWKWARD, turn, "Best of 2"]
    assert [x["control"] for x in result.costs] == [True, False, False, True, True]
    assert noise[turn]["angle"] == pytest.approx(noise["oracle"]["angle"], rel=0.1)
    assert (noise["gaussian"]["angle"], noise[AWKWARD]["angle"]) == (0, pytest.approx(np.pi))
    assert (costs[AWKWARD]["runs"], round(costs["oracle"]["runs"])) == (1, 2)
    marked = {(x["label"], x["metric"]) for x in result.cells if x["optimised"]}
    assert marked == {("Best of 2", "mini-clip")}


def test_diversity_is_the_mean_distance_between_one_prompts_images(result):
    metric, distances = load_metric("mini-vendi", device="cpu"), []
    own = pd.DataFrame(result.samples).query("label == 'oracle'")
    for _, paths in own.groupby("prompt").image:
        x = metric.measure(map(PIL.Image.open, paths), load_prompts("shapes")[:3])
        distances += [1 - x[i] @ x[j] for i, j in [(0, 1), (0, 2), (1, 2)]]
    assert result.noise[1]["diversity"] == pytest.approx(100 * np.mean(distances), rel=1e-3)


def test_a_method_that_ignores_the_seed_has_no_diversity_and_no_gaussian_noise(quick):
    def constant(job):
        one = torch.randn(job.initial.shape[1:], generator=torch.Generator().manual_seed(0))
        return one.expand_as(job.initial)

    plain, fixed = quick(constant, seeds=4, limit=6).noise
    assert (plain["looks_gaussian"], fixed["looks_gaussian"]) == (True, False)
    assert fixed["diversity"] < plain["diversity"] / 10


def test_a_name_stays_text_in_every_form(result, tmp_path):
    assert AWKWARD in repr(result).replace("\n", "")
    for html in (result._repr_html_(), result.samples._repr_html_()):
        assert ("<table>" in html, "<b>" in html, "&lt;b&gt;" in html) == (True, False, True)
    assert result.lost._repr_html_() == "No records"
    assert {row["method"] for row in csv.DictReader(io.StringIO(result.csv()))} >= {f"'{AWKWARD}"}
    assert r"a\_b \$x" in result.markdown()
    assert AWKWARD in [x.get_text() for x in result.plot(tmp_path / "a.svg").legends[0].texts]
    assert result.plot(metric="diversity")._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(InputError, match="ends in"):
        result.plot("mine.py")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(result):
    start = r"\documentclass{article}\usepackage{array,booktabs,graphicx,longtable}\begin{document}"
    Path("a.tex").write_text(f"{start}\n{result.latex(details=True)}\\end{{document}}", "utf-8")
    done = subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], capture_output=True, text=True)
    assert (done.returncode, "Overfull" in done.stdout) == (0, False), done.stdout


def test_a_report_needs_none_of_the_users_code(command, tmp_path):
    Path("mine.py").write_text("def flip(job):\n    return -job.initial\n")
    for _ in range(2):
        assert command("--method=mine.py:flip", "--no-controls").exit_code == 0
        Path("mine.py").write_text("def flip(job):\n    return job.initial.flip(-1)\n")
    Path("mine.py").write_text("open('imported', 'w')")
    page = Path(run("report").stdout.strip()).read_text("utf-8")
    assert (page.count('class="plot"'), "mine.py:flip" in page) == (1, True)
    assert not Path("imported").exists()


def test_any_row_can_be_the_reference(quick):
    methods = "oracle(steps=1)", "oracle(steps=1, reading=released)", antithetic
    values = {}
    for against in ("oracle( steps = 1 )", antithetic, "gaussian"):
        result = quick(*methods, metrics=brightness, against=against)
        own = (gain for gain in result.gains if gain["metric"] == "brightness")
        values |= {(gain["method"], gain["against"]): gain["value"] for gain in own}
    assert len(values) == 7
    assert values["antithetic", methods[0]] == pytest.approx(-values[methods[0], "antithetic"])
    both = values[methods[1], "gaussian"] - values[methods[0], "gaussian"]
    assert values[methods[1], methods[0]] == pytest.approx(both)


def test_the_answer_allows_for_the_number_of_comparisons():
    def gain(label, corrected, **more):
        own = {"label": label, "value": 2, "corrected": corrected, "finding": "gain", "metric": "m"}
        return own | dict.fromkeys(["control", "too_few", "optimised"], False) | more

    gains = [gain("a", [-1, 5]), gain("b", [1, 3], optimised=True), gain("c", [1, 3], control=True)]
    data = {"lead": "m", "against": "z", "metrics": {"m": {"label": "M", "higher_is_better": True}}}
    data["groups"], where = [{"model": "x", "prompts": "y"}], {"model": "x", "prompts": "y"}
    assert answer(data | {"gains": [each | where for each in gains]}) == (
        "M, against z, allowing for 2 comparisons: a gain from b (which optimised it); "
        "no clear difference for a."
    )


def test_the_frontier_has_the_points_that_nothing_beats():
    points = [(1, 5), (1, 4), (2, 5), (2, 7), (3, 6), (4, 8), (4, 8)]
    assert frontier(points) == [True, False, False, True, False, True, True]


@pytest.mark.slow
def test_two_workers_share_a_plug_ins_row(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def flip(job):\n"
        f"    print(job.seeds, file=open({str(tmp_path / 'calls')!r}, 'a'), flush=True)\n"
        "    return -job.initial\n"
    )
    launch = "-m torch.distributed.run --nproc-per-node=2 --rdzv-backend=c10d"
    launch += " --local-addr=127.0.0.1 --rdzv-endpoint=127.0.0.1:0 -m oracle_repro compare"
    launch += " --model=mini-turbo --limit=6 --batch-size=1 --no-controls --device=cpu --json"
    options = [f"--method={tmp_path}/mine.py:flip", f"--store={tmp_path}/store"]
    done = python(*launch.split(), *options, OMP_NUM_THREADS=1)
    assert [cost["runs"] for cost in json.loads(done.stdout)["costs"]] == [1, 1]
    assert len((tmp_path / "calls").read_text().splitlines()) == 4 + 6  # the pilot, and the row


def test_one_small_category_is_named_and_does_not_hide_the_answer(tmp_path):
    shapes = load_prompts("shapes")
    prompts = [x for x in shapes if x.category in ("colors", "position", "two_object")]
    prompts += [x for x in shapes if x.category == "counting"][:5]
    given = {"methods": "best-of-n(n=4, scorer=judge)", "metrics": "judge", "controls": False}
    found = compare(models="mini-turbo", prompts=prompts, store=tmp_path, progress=False, **given)
    assert "a gain from best-of-n" in found.data["answer"]
    assert sum("has only 5 prompts" in str(x) for x in comparison_page(found.data)) == 1
