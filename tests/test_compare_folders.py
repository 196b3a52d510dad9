"""`score A B`: intervals, paired differences, formats and the cache."""

import csv
import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from oracle_repro import load_metric, load_prompts
from oracle_repro.engine.folders import cache
from oracle_repro.engine.statistics import Stratum, estimate
from oracle_repro.metrics.base import Metric
from oracle_repro.metrics.miniature import MiniClip
from tests.support.commands import python, run
from tests.support.scenes import true_scenes

COUNT = 24
LEVELS = np.random.default_rng(0).integers(20, 200, (COUNT, 2))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"prompt": f"colour {n}", "group": "ab"[n % 2]} for n in range(COUNT)]
    Path("p.json").write_text(json.dumps(rows))


def paint(folder, levels, name="{}_{}.png"):
    """Each image's saturation is its level over 255."""
    Path(folder).mkdir(exist_ok=True)
    for (n, k), level in np.ndenumerate(levels):
        colour = (255, *[255 - int(level)] * 2)
        Image.new("RGB", (4, 4), colour).save(Path(folder, name.format(n, k)))


def scored(*arguments, prompts="p.json"):
    result = run("score", *arguments, "--prompts", prompts, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_a_difference_is_paired_by_prompt():
    change = np.random.default_rng(1).integers(0, 4, LEVELS.shape)
    paint("a", LEVELS)
    paint("b", LEVELS + change, "colour {} seed{}.png")  # in another order, and by another rule
    report = scored("a", "b", "--metric=saturation")
    (level, even, _), (gain, *_) = report["cells"][:3], report["gains"]
    assert (level["value"], level["n"]) == (pytest.approx(LEVELS.mean() / 2.55, abs=1e-4), 48)
    assert (even["group"], even["value"]) == ("a", pytest.approx(LEVELS[::2].mean() / 2.55))
    for cell, values in [(level, LEVELS), (gain, change)]:
        student = stats.ttest_1samp(values.mean(axis=1) / 2.55, 0).confidence_interval()
        assert cell["interval"] == pytest.approx(student, abs=0.1 * np.ptp(student))
    assert (gain["folder"], gain["against"], gain["finding"]) == ("b", "a", "higher")
    assert np.ptp(level["interval"]) > 20 * gain["value"]  # unpaired, it could not be seen


def test_copies_of_a_prompt_are_one_prompt():
    paint("a", LEVELS)
    paint("b", LEVELS.reshape(-1, 1))
    Path("twice.txt").write_text("\n".join(f"colour {n // 2}" for n in range(2 * COUNT)))
    seeds = scored("a", "--metric=saturation")["cells"][0]
    copies = scored("b", "--metric=saturation", prompts="twice.txt")["cells"][0]
    assert copies["interval"] == pytest.approx(seeds["interval"])


def test_unequal_numbers_of_images_keep_the_mean_and_the_coverage():
    rng, hits = np.random.default_rng(0), 0
    for _ in range(200):
        sizes = rng.integers(1, 6, 30)
        means = rng.normal(size=30) + rng.normal(size=30) / np.sqrt(sizes)
        found = estimate([Stratum(means, sizes)])
        assert found.value == pytest.approx(np.average(means, weights=sizes))
        hits += found.interval[0] < 0 < found.interval[1]
    assert 0.9 < hits / 200 < 0.99


def shapes(folder, texts, shown=None):
    Path(folder).mkdir()
    for number, image in enumerate(true_scenes(shown or texts)):
        image.save(f"{folder}/{number}.png")
        Path(f"{folder}/{number}.txt").write_text(texts[number])


def test_metrics_of_the_set_are_compared_only_at_one_size():
    texts = [prompt.text for prompt in load_prompts("shapes")[:12]]
    shapes("a", texts)
    shapes("b", texts, 12 * ["a red circle"])
    shapes("c", texts + texts[:1])
    report = json.loads(run("score", *"abc", "--metric=mini-vendi", "--json").stdout)
    a, b, _ = (cell["value"] for cell in report["cells"])
    assert a == pytest.approx(load_metric("mini-vendi").score(true_scenes(texts), texts).value)
    (gain,) = report["gains"]
    assert (gain["value"], gain["finding"]) == (pytest.approx(b - a), "loss")
    assert "no difference between c and a" in report["left_out"][0]
    shapes("d", texts[1:])
    assert repr(texts[0]) in run("score", *"ad", "--metric=judge").stderr
    assert "given twice" in run("score", "a", "./a/../a", "--metric=judge").stderr


def test_metrics_of_the_set_need_no_prompts_and_stay_in_their_range():
    paint("a", LEVELS[:3])
    options = ["--metric=mini-frechet", "--reference=a"]
    (cell,) = json.loads(run("score", "a", *options, "--json").stdout)["cells"]
    assert (cell["n"], cell["interval"][0]) == (6, 0)
    assert "so give --prompts" in run("score", "a", *options, "--metric=saturation").stderr


def test_every_format_has_the_same_numbers_and_keeps_text_as_text():
    paint("a", LEVELS)
    paint(odd := "=b_$[red]#", LEVELS + 5)

    def shown(form, *more):
        options = ["--prompts=p.json", "--metric=saturation", "--format", form, *more]
        return run("score", "a", odd, *options).stdout

    rows = list(csv.DictReader(io.StringIO(shown("csv"))))
    report = json.loads(shown("json"))
    for row, cell in zip(rows, report["cells"] + report["gains"], strict=True):
        assert [float(row[k]) for k in ("value", "low", "high")] == [
            cell["value"],
            *cell["interval"],
        ]
    assert rows[-1]["folder"] == "'" + odd
    for form, name in [
        ("terminal", odd),
        ("markdown", r"=b\_\$\[red\]\#"),
        ("latex", r"=b\_\${[}red]\#"),
    ]:
        assert f"{name} minus a" in (text := shown(form))
        assert f"{5 / 2.55:+.3f}" in text
        assert f"{LEVELS[0, 1] / 2.55:.3f}" in shown(form, "--samples")
    each = [
        float(row["saturation"]) for row in csv.DictReader(io.StringIO(shown("csv", "--samples")))
    ]
    assert each == [x for score in report["scores"] for x in score["per_image"]]
    assert each[:48] == pytest.approx(LEVELS.ravel() / 2.55, abs=1e-4)


@pytest.mark.parametrize("reference", [[], ["--reference=b"]])
def test_a_second_call_loads_no_network(reference):
    texts = [prompt.text for prompt in load_prompts("shapes")[:6]]
    shapes("a", texts)
    shapes("b", texts, texts[::-1])
    first = json.loads(run("score", "a", "b", "--mini", "--json", *reference).stdout)
    assert first["made"]["scores"] == 3 * 12  # the small CLIP has made the features of two others
    paths = [Path(name).absolute() for name in "ab"]
    given = [f"--reference={paths[1]}"] * len(reference)
    again = python(
        "-X", "importtime", "-m", "oracle_repro", "score", *paths, "--mini", "--json", *given
    )
    assert " transformers\n" not in again.stderr
    second = json.loads(again.stdout)
    assert second["made"]["scores"] == 0
    for key in ("value", "interval", "per_image"):
        assert [x[key] for x in second["scores"]] == [x[key] for x in first["scores"]]


def test_a_scale_that_is_a_weight_comes_from_the_cache(scorers, monkeypatch):
    paint("a", LEVELS[:, :1])
    first = scored("a", "--metric=pickscore")["scores"]
    monkeypatch.delattr("oracle_repro.metrics.clip.load_published")
    assert scored("a", "--metric=pickscore")["scores"] == first


def test_the_cache_follows_every_change(monkeypatch):
    def made(*options):
        report = scored("a", "--metric=mini-clip", *options)
        return report["made"]["scores"], report["scores"][0]["per_image"]

    paint("a", LEVELS)
    count, before = made()
    status = Path("a/0_0.png").stat()
    shutil.copy("a/1_0.png", "a/0_0.png")
    os.utime("a/0_0.png", ns=(status.st_atime_ns, status.st_mtime_ns))
    count, after = made()
    assert (count, after[1:], after[0] != before[0]) == (1, before[1:], True)
    Path("p.json").write_text(Path("p.json").read_text().replace("colour 3", "ring"))
    assert made()[0] == 2
    monkeypatch.setattr(MiniClip, "networks", lambda _: ["other weights"])
    assert made()[0] == 48
    monkeypatch.setattr(cache, "fingerprint", lambda *_, **__: "other code")
    assert (made()[0], made()[0]) == (48, 0)
    for log in Path(os.environ["ORACLE_REPRO_CACHE"]).rglob("*.log"):
        log.write_bytes(log.read_bytes().replace(b'"scale": 1', b'"scale": 2'))
    assert made()[0] == 48


def test_a_users_metric_is_never_cached():
    paint("a", LEVELS)
    for value in (1, 2):
        Path("mine.py").write_text(f"X = {value}\ndef file(images, _): return [X] * len(images)")
        report = scored("a", "--metric=mine.py:file", "--samples")
        assert (report["cells"][0]["value"], report["samples"][0]["file"]) == (value, "a/0_0.png")


def test_a_stopped_call_keeps_what_it_had_scored(monkeypatch):
    paint("a", np.arange(4 * COUNT).reshape(COUNT, 4))
    measure, calls = Metric.measure, []

    def stopping(*arguments):
        if calls:
            raise KeyboardInterrupt
        calls.append(1)
        return measure(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Metric, "measure", stopping)
        assert run("score", "a", "--prompts=p.json", "--metric=saturation").exit_code
    assert scored("a", "--metric=saturation")["made"]["scores"] == 4 * COUNT - 64


def test_a_cache_that_cannot_be_written_costs_no_result(monkeypatch):
    paint("a", LEVELS)
    monkeypatch.setenv("ORACLE_REPRO_CACHE", "p.json/cache")
    result = run("score", "a", "--prompts=p.json", "--metric=saturation")
    assert (result.exit_code, result.stderr.count("are not kept")) == (0, 1)
