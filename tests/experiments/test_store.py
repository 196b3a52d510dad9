"""Work is never lost, and never repeated."""

import errno
import json
import os
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import Image

from oracle_repro import OracleError, load_method, load_prompts
from oracle_repro.engine.crew import desk
from oracle_repro.engine.plan import seeds_for
from oracle_repro.engine.store import Store, files, samples
from oracle_repro.errors import StoreError
from oracle_repro.methods.oracle.method import Oracle
from oracle_repro.methods.registry import METHODS, id_in_format_1
from oracle_repro.metrics.miniature import MiniFrechet
from oracle_repro.metrics.saturation import Saturation
from oracle_repro.models.catalogue import MODELS
from oracle_repro.output import runs
from oracle_repro.output.stored import read_runs
from oracle_repro.paper.definitions import load_table
from oracle_repro.paper.selection import Options, plan_table
from oracle_repro.reproduce import Display
from oracle_repro.writing import replacing
from tests.support.commands import python, run
from tests.support.results import image_files, made, numbers

FORMAT_1 = Path(__file__).parent / "store-format-1"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_rerun_makes_nothing_and_a_new_metric_only_scores(small, monkeypatch):
    first = small()
    assert made(first) == (8, 32)
    assert made(small(limit=5)) == (2, 8)
    monkeypatch.setattr(desk, "load_pipeline", lambda *_, **__: pytest.fail("it loaded"))
    again = small()
    assert (made(again), again.cells, again.expenses) == ((0, 0), first.cells, first.expenses)
    monkeypatch.setattr(Saturation, "version", 2)
    assert made(small()) == (0, 8)


def test_a_distance_is_computed_once_for_the_same_images(small, monkeypatch):
    def table(limit):
        display = Display(will_load=lambda: loads.append(limit))
        return small(5, display, models=["mini-sdxl"], metrics=["mini-frechet"], limit=limit)

    def counted(self, rows, prompts):
        sizes.append(len(rows))
        return rows.sum()

    loads, sizes = [], []
    monkeypatch.setattr(MiniFrechet, "default_reference", lambda self: None)
    monkeypatch.setattr(MiniFrechet, "summarise", counted)
    first = table(3)
    assert (table(3).cells, loads, sizes) == (first.cells, [3], [3, 2, 2, 2] * 2)
    assert (made(table(2)), loads, sizes[8:]) == ((0, 0), [3, 2], [2, 2])
    monkeypatch.setattr(MiniFrechet, "default_reference_name", lambda self: "other scenes")
    table(2)
    assert sizes[10:] == [2, 2]


@pytest.mark.slow
def test_a_sample_is_one_file_that_opens_as_a_picture(small, tmp_path):
    small(limit=12)
    files = [path for path in contents(tmp_path / "store") if path.parent.name != "locks"]
    assert len(files) == 24 + 2 * 2 + 2  # each row's log and Vendi, and the run's notes
    with Image.open(image_files(tmp_path / "store")[0]) as image:
        assert (image.size, json.loads(image.info["record"])["format"]) == ((64, 64), 2)


def keys(number=3, **options):
    plan = plan_table(load_table(number), "mini", Options(limit=2, **options))
    return {(arm.row, arm.shelf.name, s.name) for arm in plan.arms for s in arm.samples()}


def test_tables_that_share_rows_share_keys():
    for other, source in [(7, 2), (8, 2), (4, 2), (6, 1), (5, 1)]:
        shared = {row for row, *_ in keys(other) & keys(source)}
        assert shared == {"gaussian", "oracle", "random-rotation", "best-of-n"}
    assert not keys(1) & keys(2)


def test_a_key_changes_with_all_that_affects_the_image(monkeypatch, tmp_path):
    def renewed(**options):
        return {row for row, *_ in keys(**options) - before}

    before, rows = keys(), set(load_table(3).protocols["mini"].rows)
    assert renewed(batch_size=1, device="cpu") == set()
    assert renewed(reading="released") == {"oracle", "random-rotation"}
    assert renewed(dtype="float64") == renewed(seeds=2) == rows
    assert renewed(prompts=["shapes-tuning"]) == rows
    copy = shutil.copytree(MODELS["mini-turbo"].source, tmp_path / "copy")
    monkeypatch.setitem(MODELS, "mini-turbo", replace(MODELS["mini-turbo"], source=str(copy)))
    assert renewed() == set()
    with next(copy.glob("vae/*.safetensors")).open("ab") as file:
        file.write(b" ")
    assert renewed() == rows


def test_a_renamed_class_with_a_new_setting_at_its_default_keeps_its_keys(monkeypatch):
    class Renamed(Oracle):
        __module__ = Oracle.__module__  # as after a change in the package, and not a plug-in
        id = "oracle"
        momentum: float = 0.0

    before = keys()
    monkeypatch.setitem(METHODS, "oracle", Renamed)
    assert keys() == before
    monkeypatch.setitem(METHODS, "oracle", Renamed(momentum=0.0, eta=0.005))
    assert keys() == before
    monkeypatch.setitem(METHODS, "oracle", Renamed(momentum=0.5))
    assert {row for row, *_ in keys() - before} == {"oracle"}


def test_no_two_methods_share_a_key():
    traits = MODELS["sdxl"].traits
    methods = [load_method(name).on(traits) for name in METHODS]
    assert len({(m.id, str(m.departures(traits))) for m in methods}) == len(METHODS)


def test_no_two_samples_share_a_seed():
    prompts = load_prompts("shapes") * 2
    assert len({seed for repeat in range(4) for seed in seeds_for(prompts, repeat)}) == 920


def test_damaged_files_are_named_and_redone_to_the_same_numbers(small, tmp_path):
    first = small()
    unsigned, cut, flipped, swapped, other = image_files(tmp_path / "store")[:5]
    log = next(other.parents[1].glob("scores/*"))
    harmed = {path: path.read_bytes() for path in (unsigned, cut, flipped, swapped, log)}
    pixels = {path: Image.open(path).tobytes() for path in harmed if path != log}
    unsigned.write_bytes(bytes(8) + harmed[unsigned][8:])
    cut.write_bytes(harmed[cut][:-20])
    for path in (flipped, log):
        data = bytearray(harmed[path])
        data[-30] ^= 1
        path.write_bytes(data)
    shutil.copy(other, swapped)
    again = small()
    assert (made(again), again.plan.store.damaged) == ((4, 4), set(harmed))
    assert numbers(again) == numbers(first)
    assert {path: Image.open(path).tobytes() for path in pixels} == pixels
    assert not small().plan.store.damaged


@pytest.mark.slow
def test_a_full_disk_keeps_what_was_finished(small, tmp_path, monkeypatch):
    def fill_up(descriptor):
        if len(image_files(tmp_path / "store")) == 5:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        with pytest.raises(StoreError, match=r"No space left on device\); free some space"):
            small()
    assert not list(tmp_path.rglob("*.partial"))
    resumed = small()
    assert (made(resumed), resumed.plan.store.damaged) == ((3, 32), set())
    assert numbers(resumed) == numbers(small(store=tmp_path / "other"))


def test_a_full_disk_at_the_last_write_is_an_error(tmp_path, monkeypatch):
    def table(store):
        return run("table", 3, "--mini", "--method=gaussian", "--limit=2", "--store", store)

    def fill_up(descriptor):
        writes.append(descriptor)
        if len(writes) == last:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    writes, last = [], None
    monkeypatch.setattr(os, "fsync", fill_up)
    assert table(tmp_path / "a").exit_code == 0
    writes, last = [], len(writes)
    result = table(tmp_path / "b")
    assert (result.exit_code, "No space left" in result.stderr) == (1, True)


KILLED = """
import itertools, os, signal, sys, torch
from oracle_repro.cli import app
torch.set_num_threads(int(sys.argv.pop()))
writes = itertools.count(1)
os.fsync = lambda _: next(writes) == 7 and os.kill(os.getpid(), signal.SIGKILL)
app()
"""


@pytest.mark.slow
def test_a_run_that_is_killed_in_the_middle_of_a_write_resumes(small, tmp_path):
    command = "table 3 --mini --method=oracle --limit=4 --batch-size=2 --device=cpu --store"
    killed = python("-c", KILLED, *command.split(), tmp_path / "store", torch.get_num_threads())
    assert killed.returncode == -signal.SIGKILL
    assert len(list(tmp_path.rglob("*.partial"))) == 1
    resumed = small()
    assert (made(resumed), resumed.plan.store.damaged) == ((3, 32), set())
    assert not list(tmp_path.rglob("*.partial"))
    assert numbers(resumed) == numbers(small(store=tmp_path / "other"))


def test_a_run_clears_away_only_the_partial_files_that_nobody_is_writing(small, tmp_path):
    small(limit=2)
    row, notes = image_files(tmp_path / "store")[0].parent, next(tmp_path.glob("store/runs/*"))
    elsewhere, old = (row / f".{machine}-1-{'a' * 32}.partial" for machine in ("far", "gone"))
    of_a_release, foreign = notes / f".{'b' * 32}.partial", row / ".mine.partial"
    for path in (elsewhere, old, of_a_release, foreign):
        path.touch()
        os.utime(path, None if path == elsewhere else (0, 0))
    with replacing(row / "note.txt") as file:
        small(limit=2)
        assert set(tmp_path.rglob("*.partial")) == {elsewhere, foreign, Path(file.name)}


def test_a_log_that_ends_in_half_a_line_loses_only_that_line(small, tmp_path):
    first = small()
    log = next(tmp_path.glob("store/rows/*/scores/*"))
    log.write_bytes(log.read_bytes()[:-9])
    resumed = small()
    assert (made(resumed), resumed.plan.store.damaged) == ((0, 4), set())
    assert (numbers(resumed), made(small())) == (numbers(first), (0, 0))


def test_batch_size_and_order_do_not_matter(small, tmp_path):
    def run(name, texts, size):
        (tmp_path / name).write_text("\n".join(texts))
        # Ten steps can amplify rounding 10,000-fold, which in float32 would hide a real difference.
        choices = {"prompts": [str(tmp_path / name)], "store": tmp_path / str(size)}
        result = small(dtype="float64", batch_size=size, **choices)
        return [value for value, _ in numbers(result).values()]

    texts = ["a ring", "two crosses", "a red circle and a blue square"]
    assert run("a.txt", texts, 3) == pytest.approx(run("b.txt", texts[::-1], 1), abs=1e-4)


def test_a_run_is_keyed_by_its_prompts_and_an_export_does_not_redate_it(
    small, tmp_path, monkeypatch
):
    def dates(name, text, date):
        (tmp_path / name).write_text(text)
        monkeypatch.setattr(runs, "now", lambda: date)
        small(prompts=[str(tmp_path / name)])
        return [each["date"] for each in read_runs(Store(tmp_path / "store"))]

    assert dates("a.txt", "a ring", "2001") == ["2001"]
    before = contents(tmp_path / "store")
    assert (dates("a.txt", "a ring", "2002"), contents(tmp_path / "store")) == (["2001"], before)
    assert dates("renamed.txt", "a ring", "2003") == ["2001"]
    assert dates("a.txt", "a cross", "2004") == ["2004", "2001"]


def test_a_newer_format_is_refused_and_left_alone(small, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        for module in (files, samples):
            patch.setattr(module, "FORMAT", 3)
        small(limit=2)
    before = contents(tmp_path / "store")
    with pytest.raises(OracleError, match=r"has format 3.*upgrade"):
        small()
    assert contents(tmp_path / "store") == before


@pytest.fixture
def on_format_1(small, tmp_path):
    shutil.copytree(FORMAT_1, tmp_path / "store")
    (tmp_path / "one.txt").write_text("a red ring")
    return lambda **options: small(prompts=[str(tmp_path / "one.txt")], **options)


def test_a_table_on_a_store_of_format_1_draws_nothing_beyond_its_audit(on_format_1, tmp_path):
    before, (old,) = contents(tmp_path / "store"), Store(FORMAT_1).notes("runs")
    result = on_format_1()
    assert (made(result), result.plan.store.damaged) == ((0, 0), set())
    audited = {(audit.method, audit.metric) for audit in result.work.audits if audit.agrees}
    assert len(audited) == len(result.work.audits) == 2 + 2 * 3 + 1  # images, scores and Eq. 12
    assert [cell.value for cell in result.cells] == [cell["value"] for cell in old["cells"]]
    assert [expense.unmoved for expense in result.expenses] == [1, 0]
    assert result.expenses[0].runs == 1 < result.expenses[1].runs  # which the audit measured
    assert before.items() <= contents(tmp_path / "store").items()
    assert [each["date"] for each in read_runs(result.plan.store)] == [old["date"]]
    assert on_format_1().work.audits == []
    assert made(on_format_1(seeds=2)) == (2, 10)  # Vendi too, now that there are two images


def test_a_damaged_file_of_format_1_is_redone_beside_it(on_format_1, tmp_path):
    (image := next(tmp_path.glob("store/images/*/*"))).write_bytes(image.read_bytes()[:-20])
    result = on_format_1()
    assert (made(result), result.plan.store.damaged) == ((1, 3), {image})
    assert (made(again := on_format_1()), again.plan.store.damaged) == ((0, 0), set())


@pytest.mark.parametrize(
    ("name", "dtype", "reading", "version", "expected"),
    [
        ("Extended", "float32", "paper", 1, ("oracle", True)),
        ("SingleStep", "bfloat16", "paper", 1, ("oracle-single-step", True)),
        ("StableSelection", "float16", None, 1, ("stable-noise-selection", True)),
        ("InitNO", "float16", None, 1, ("initno", False)),
        ("InitNO", "float16", None, 2, ("initno", True)),
        ("RandomRotation", "float32", "released", 1, ("random-rotation", False)),
    ],
)
def test_format_1s_rows_that_are_known_to_be_wrong_are_not_offered(
    name, dtype, reading, version, expected
):
    key = {"method": name, "dtype": dtype, "settings": {"reading": reading}, "version": version}
    assert id_in_format_1(key) == expected


def test_a_store_that_can_only_be_read_still_gives_its_table(on_format_1, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    before = contents(tmp_path / "store")
    monkeypatch.setattr(Store, "is_read_only", True)
    monkeypatch.setattr(Path, "mkdir", refuse)
    assert made(on_format_1()) == (0, 0)
    assert contents(tmp_path / "store") == before
