"""The store serves only what today's code would compute, and keeps what that code repeats."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from oracle_repro import fingerprint
from oracle_repro.engine import audit
from oracle_repro.engine.store import Store
from oracle_repro.methods import job, sphere
from oracle_repro.methods.oracle import objective
from oracle_repro.methods.oracle.method import Oracle
from oracle_repro.metrics import saturation
from oracle_repro.output.report.gallery import look_through
from oracle_repro.output.stored import read_runs
from oracle_repro.paper.definitions import load_table
from oracle_repro.paper.rehearsal import dry_run
from tests.support.results import image_files, made, numbers


@pytest.fixture
def edit(monkeypatch):
    """Each call is as an edit of the source: the fingerprint changes."""
    edits = []
    monkeypatch.setattr(fingerprint, "of_code", lambda *_: str(len(edits)))
    return lambda: edits.append(None)


def refused(result):
    return {(each.method, each.metric) for each in result.work.audits if not each.agrees}


def scale_steps(monkeypatch, factor):
    def step(z, g, eta):
        return sphere.geodesic_step(z, g, factor * eta)

    monkeypatch.setitem(sphere.UPDATES, "geodesic", step)


@pytest.mark.slow
def test_edits_of_a_copy_of_the_source(tmp_path):
    def table():
        options = "table 3 --mini --method=oracle --limit=5 --json --device=cpu"
        command = [sys.executable, "-B", "-m", "oracle_repro", *options.split()]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        report = json.loads(done.stdout)
        gain = next(c["value"] for c in report["cells"] if c["metric"] == "objective_gain")
        stale = {(a["method"], a["metric"]) for a in report["audits"] if not a["agrees"]}
        return gain, report["made"]["images"], stale, done.stderr

    def change(file, old, new):
        text = (path := tmp_path / "oracle_repro" / file).read_text("utf-8")
        assert old in text
        path.write_text(text.replace(old, new), "utf-8")

    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(fingerprint.PACKAGE, tmp_path / "oracle_repro", ignore=ignore)
    gain, *_ = table()
    change("methods/sphere.py", "z * cos + length", "z * cos - length")
    change("miniature/weights/mini-clip/config.json", '_eps": 1e-05', '_eps": 0.1')
    flipped, count, stale, said = table()
    assert flipped < 0 < gain
    assert (count, stale) == (
        5,
        {("oracle", None), ("gaussian", "mini-clip"), ("gaussian", "mini-vendi")},
    )
    assert "images of oracle on mini-turbo. They stay in the store, but are made again" in said
    change("methods/sphere.py", "z * cos - length", "z * cos + length")
    change("methods/sphere.py", "one sample a row", "with a sample in each row")
    assert table()[:2] == (gain, 0)


@pytest.mark.parametrize(("number", "dtype"), [(3, "float32"), (2, "float32"), (2, "bfloat16")])
@pytest.mark.slow
def test_a_harmless_change_costs_a_few_samples_of_each_row_and_only_once(
    small, edit, number, dtype
):
    options = {"methods": [], "limit": 5, "batch_size": 5, "dtype": dtype, "metrics": ["judge"]}
    options |= {"methods": ["oracle"], "models": ["mini-sd3"]} if number == 2 else {}
    first = small(number, **options)
    edit()
    _, ahead = dry_run(load_table(number), "mini", first.plan.options)
    assert {(row.images_to_make, row.images_to_audit) for row in ahead.rows} == {(0, 4)}
    again = small(number, **options)  # one sample at a time, which rounds in another way
    assert (made(again), refused(again) - {("oracle", "objective_gain")}) == ((0, 0), set())
    assert {each.method for each in again.work.audits} == {arm.row for arm in first.arms}
    assert small(number, **options).work.audits == []


@pytest.mark.parametrize(("dtype", "factor"), [("float32", 1.02), ("float32", 0), ("float16", 1.5)])
@pytest.mark.slow
def test_another_step_redoes_its_row_alone_and_deletes_nothing(
    small, edit, monkeypatch, tmp_path, dtype, factor
):
    small(dtype=dtype, metrics=["judge"])
    before = {path: path.read_bytes() for path in image_files(tmp_path / "store")}
    edit()
    scale_steps(monkeypatch, factor)
    result = small(dtype=dtype, metrics=["judge"])
    assert (refused(result), made(result)) == ({("oracle", None)}, (4, 4))
    assert numbers(result) == numbers(small(dtype=dtype, metrics=["judge"], store=tmp_path / "new"))
    assert all(path.read_bytes() == data for path, data in before.items())
    store = Store(tmp_path / "store")
    assert (len(read_runs(store)), len(store.notes("runs"))) == (1, 2)
    assert not {turned.path for _, turned in look_through(store).pairs} & before.keys()


def test_a_changed_sampler_redoes_every_row(small, edit, monkeypatch):
    def brighter(*arguments):
        return [image.point(lambda x: x + 1) for image in sample(*arguments)]

    small()
    edit()
    sample = job.sample_images
    monkeypatch.setattr(job, "sample_images", brighter)
    assert refused(small()) == {("gaussian", None), ("oracle", None)}


@pytest.mark.slow
def test_a_changed_scorer_or_gauge_redoes_only_its_scores_and_in_every_row(
    small, edit, monkeypatch
):
    def fainter(pixels):
        return 0.99 * own(pixels)

    small(methods=["oracle", "best-of-n"])
    edit()
    own = saturation.saturation
    monkeypatch.setattr(saturation, "saturation", fainter)
    result = small(methods=["oracle", "best-of-n"])
    assert refused(result) == {(arm.row, "saturation") for arm in result.arms}
    assert made(result) == (0, 12)
    edit()
    monkeypatch.setattr(objective, "LAYER_WEIGHTS", (1, 1, 1))
    assert ("best-of-n", "objective_gain") in refused(small(methods=["best-of-n"]))


@pytest.mark.filterwarnings("ignore::oracle_repro.errors.PromptWarning")
def test_an_edit_that_touches_only_one_odd_prompt_is_found(small, edit, monkeypatch, tmp_path):
    def run(self, job):
        odd = torch.tensor(["!" in text for text in job.texts]).view(-1, 1, 1, 1)
        return own(self, job).latents.where(~odd, -job.initial)

    texts = [f"a {color} {shape}" for color in ("red", "blue") for shape in ("ring", "cross")]
    (tmp_path / "p.txt").write_text(
        "\n".join([*texts, *(t + " and a square" for t in texts), "a!"])
    )
    options = {"prompts": [str(tmp_path / "p.txt")], "limit": None, "metrics": ["saturation"]}
    small(**options)
    edit()
    own = Oracle.run
    monkeypatch.setattr(Oracle, "run", run)
    assert refused(small(**options)) == {("oracle", None)}


def test_an_audit_that_fails_trusts_nothing_and_is_not_remembered(small, edit, monkeypatch):
    small()
    edit()
    with monkeypatch.context() as patch:
        patch.setattr(Oracle, "run", lambda self, job: 1 / 0)
        with pytest.raises(Exception, match="sample after sample of oracle"):
            small()
    assert made(small()) == (0, 0)


@pytest.mark.parametrize("size", [1, 2])
def test_a_cost_that_has_changed_is_measured_anew(small, edit, monkeypatch, size):
    def run(self, job):
        job.images(job.initial)
        return own(self, job)

    first = small(batch_size=size, metrics=["judge"]).expenses[1].runs
    edit()
    own = Oracle.run
    monkeypatch.setattr(Oracle, "run", run)
    assert made(result := small(batch_size=size, metrics=["judge"])) == (0, 0)
    assert result.expenses[1].runs == pytest.approx(first + 1)


def test_a_changed_default_is_found_though_it_changes_no_sample(small, edit, monkeypatch):
    def defaults_on(self, traits):
        return own(self, traits) | {"cfg_aware": False}  # this model has no guidance

    small(metrics=["judge"])
    edit()
    own = Oracle.defaults_on
    monkeypatch.setattr(Oracle, "defaults_on", defaults_on)
    (found,) = (each for each in small(metrics=["judge"]).work.audits if not each.agrees)
    assert "the setting cfg_aware" in found.reason


def test_a_changed_norm_is_found(small, edit, monkeypatch):
    small(metrics=["judge"])
    edit()
    monkeypatch.setattr(audit, "root_mean_square", lambda z: z.norm().item())
    assert refused(small(metrics=["judge"])) == {("gaussian", None), ("oracle", None)}


def test_the_report_shows_no_image_of_format_1_that_was_refused(small, monkeypatch, tmp_path):
    shutil.copytree(Path(__file__).parent / "store-format-1", tmp_path / "store")
    (tmp_path / "one.txt").write_text("a red ring")
    scale_steps(monkeypatch, -1)
    assert refused(small(prompts=[str(tmp_path / "one.txt")])) == {("oracle", None)}
    (redone,) = image_files(tmp_path / "store")
    redone.unlink()
    assert look_through(Store(tmp_path / "store")).pairs == []


def test_a_result_that_rounding_alone_scatters_vouches_for_nothing():
    def scattered(seed):
        return torch.randn(1000, generator=torch.manual_seed(seed))

    assert audit.repeats("noise", scattered(9), scattered, torch.zeros(1000)) is None
    assert audit.repeats("noise", scattered(9), scattered, torch.full((1000,), 9.0)) is True
    assert audit.repeats("noise", scattered(9) + 9, scattered, torch.zeros(1000)) is False


def test_the_fingerprint_follows_libraries_and_unpinned_copies(monkeypatch, tmp_path):
    def both():
        fingerprint.of_code.cache_clear()
        return fingerprint.fingerprint(), fingerprint.fingerprint(sources=["pickscore"])

    (config := tmp_path / "pickscore" / "config.json").parent.mkdir()
    config.write_text("{}")
    monkeypatch.setenv("ORACLE_REPRO_FILES", str(tmp_path))
    first = both()
    config.write_text('{"hidden_act": "relu"}')
    assert [a == b for a, b in zip(first, both(), strict=True)] == [True, False]
    with monkeypatch.context() as patch:
        patch.setitem(fingerprint.library_versions(), "diffusers", "99")
        assert both()[0] != first[0]
    assert both()[0] == first[0]
