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

from oracle_repro import OracleError, load_prompts
from oracle_repro.engine import generation, store
from oracle_repro.engine.plan import Options, seeds_for
from oracle_repro.engine.run import plan_table
from oracle_repro.engine.store import Store
from oracle_repro.errors import StoreError
from oracle_repro.methods.oracle.method import Oracle
from oracle_repro.metrics.saturation import Saturation
from oracle_repro.models.catalogue import MODELS
from oracle_repro.paper.definitions import load_table
from tests.support.commands import python
from tests.support.results import made, numbers


def files(tmp_path, kind):
    return sorted((tmp_path / "store" / kind).rglob("[!.]*.*"))


def test_a_rerun_makes_nothing_and_a_new_metric_only_scores(small, monkeypatch):
    first = small()
    assert made(first) == (8, 8, 32)
    assert made(small(limit=5)) == (2, 2, 8)
    monkeypatch.delattr(generation, "load_pipeline")
    again = small()
    assert (made(again), again.cells) == ((0, 0, 0), first.cells)
    monkeypatch.setattr(Saturation, "version", 2)
    assert made(small()) == (0, 0, 8)


def keys(number=3, **options):
    plan = plan_table(load_table(number), "mini", Options(limit=2, **options))
    return {(line.row, s.key) for line in plan.arms for s in line.samples()}


def test_tables_that_share_rows_share_keys():
    for other, source in [(7, 2), (8, 2), (4, 2), (6, 1), (5, 1)]:
        shared = {row for row, _ in keys(other) & keys(source)}
        assert shared == {"gaussian", "oracle", "random-rotation", "best-of-n"}
    assert not keys(1) & keys(2)


def test_a_key_changes_with_all_that_affects_the_image(monkeypatch, tmp_path):
    def renewed(**options):
        return {row for row, _ in keys(**options) - before}

    before, rows = keys(), set(load_table(3).protocols["mini"].rows)
    assert renewed(batch_size=1, device="cpu") == set()
    assert renewed(reading="released") == {"oracle", "random-rotation"}
    assert (
        renewed(dtype="float64") == renewed(seeds=2) == renewed(prompts=["shapes-tuning"]) == rows
    )
    monkeypatch.setattr(Oracle, "version", 2)
    assert renewed() == {"oracle", "random-rotation"}
    copy = shutil.copytree(MODELS["mini-turbo"].source, tmp_path / "copy")
    monkeypatch.setitem(MODELS, "mini-turbo", replace(MODELS["mini-turbo"], source=str(copy)))
    assert "gaussian" not in renewed()
    with next(copy.glob("vae/*.safetensors")).open("ab") as file:
        file.write(b" ")
    assert renewed() == rows


def test_float16_gradients_and_the_released_reading_have_keys_of_their_own_version():
    def versions(**options):
        plan = plan_table(load_table(3), "mini", Options(limit=2, **options))
        return {line.row for line in plan.arms if next(line.samples()).fields["version"] > 1}

    assert versions() == versions(dtype="bfloat16") == set()
    assert versions(dtype="float16") == {"oracle", "random-rotation", "reno"}
    assert versions(reading="released") == {"oracle", "random-rotation"}


def test_no_two_samples_share_a_seed():
    prompts = load_prompts("shapes") * 2
    assert len({seed for repeat in range(4) for seed in seeds_for(prompts, repeat)}) == 920


def test_damaged_files_are_named_and_redone_to_the_same_numbers(small, tmp_path):
    first, harmed = small(), {}
    for kind in ("latents", "images", "scores"):
        empty, cut, flipped, swapped, other = files(tmp_path, kind)[:5]
        harmed |= {path: path.read_bytes() for path in (empty, cut, flipped, swapped)}
        empty.write_bytes(b"")
        cut.write_bytes(harmed[cut][:-20])
        data = bytearray(harmed[flipped])
        data[-30 if kind == "images" else -2] ^= 1
        flipped.write_bytes(data)
        shutil.copy(other, swapped)
    again = small()
    assert (made(again), again.work.damaged) == ((4, 4, 4), sorted(harmed))
    assert numbers(again) == numbers(first)
    assert all(p.read_bytes() == data for p, data in harmed.items() if "images" in p.parts)


def test_a_full_disk_keeps_what_was_finished(small, tmp_path, monkeypatch):
    def fill_up(descriptor):
        if len(files(tmp_path, "latents")) == 5:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        with pytest.raises(StoreError, match=r"No space left on device\); free some space"):
            small()
    assert not list(tmp_path.rglob("*.partial"))
    resumed = small()
    assert (made(resumed), resumed.work.damaged) == ((3, 4, 32), [])
    assert numbers(resumed) == numbers(small(store=tmp_path / "other"))


KILLED = """
import itertools, os, signal, sys, torch
from oracle_repro.cli import app
torch.set_num_threads(int(sys.argv.pop()))
writes = itertools.count(1)
os.fsync = lambda _: next(writes) == 13 and os.kill(os.getpid(), signal.SIGKILL)
app()
"""


def test_a_run_that_is_killed_in_the_middle_of_a_write_resumes(small, tmp_path):
    command = "table 3 --mini --method=oracle --limit=4 --batch-size=2 --device=cpu --store"
    run = python("-c", KILLED, *command.split(), tmp_path / "store", torch.get_num_threads())
    assert run.returncode == -signal.SIGKILL
    assert len(list(tmp_path.rglob("*.partial"))) == len(list(tmp_path.glob("store/locks/*"))) == 1
    resumed = small()
    assert (made(resumed), resumed.work.damaged) == ((2, 3, 32), [])
    assert numbers(resumed) == numbers(small(store=tmp_path / "other"))


def test_batch_size_and_order_do_not_matter(small, tmp_path):
    def run(name, texts, size):
        (tmp_path / name).write_text("\n".join(texts))
        # Ten steps can amplify rounding 10,000-fold, which in float32 would hide a real difference.
        choices = {"prompts": [str(tmp_path / name)], "store": tmp_path / str(size)}
        result = small(dtype="float64", batch_size=size, **choices)
        return [value for value, _ in numbers(result).values()]

    texts = ["a ring", "two crosses", "a red circle and a blue square"]
    assert run("a.txt", texts, 3) == pytest.approx(run("b.txt", texts[::-1], 1), abs=1e-4)


def test_a_newer_format_is_refused_and_left_alone(small, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "FORMAT", 2)
    small(limit=2)
    before = [path.read_bytes() for path in files(tmp_path, "latents")]
    monkeypatch.setattr(store, "FORMAT", 1)
    with pytest.raises(OracleError, match=r"has format 2.*upgrade"):
        small()
    assert [path.read_bytes() for path in files(tmp_path, "latents")] == before


def test_a_table_draws_nothing_again_on_a_store_of_format_1(small, tmp_path):
    shutil.copytree(Path(__file__).parent / "store-format-1", tmp_path / "store")
    (tmp_path / "one.txt").write_text("a red ring")
    result = small(prompts=[str(tmp_path / "one.txt")])
    assert made(result) == (0, 0, 0)
    assert [expense.unmoved for expense in result.expenses] == [1, 0]


def test_a_store_of_format_1_opens_whole():
    old = Store(Path(__file__).parent / "store-format-1")
    assert [len(old.keys(kind)) for kind in ("latents", "images", "scores", "runs")] == [2, 2, 6, 1]
    for key in old.keys("latents"):
        entry = old.read("latents", key)
        assert (entry.record["key"]["prompt"], entry.tensor.shape) == ("a red ring", (4, 16, 16))
        assert old.has("images", key)
        assert json.loads(old.image(key).info["record"])["key"] == entry.record["key"]
    scored = {old.read("scores", key).record["key"]["image"] for key in old.keys("scores")}
    assert scored == set(old.keys("images"))
    assert old.note("runs", *old.keys("runs"))["key"]["table"] == 3
    assert not old.damaged
