"""What one process does beside a GPU, tried on a CPU; and rows that build on other rows."""

import errno
import threading
from dataclasses import replace

import pytest
import torch

from oracle_repro import OutOfMemoryError
from oracle_repro.engine import errands
from oracle_repro.engine import workshop as workshops
from oracle_repro.engine.crew.desk import Desk
from oracle_repro.engine.crew.local import Crew
from oracle_repro.engine.store import shelf
from oracle_repro.errors import StoreError
from oracle_repro.methods import job as jobs
from oracle_repro.methods.oracle.method import Oracle
from oracle_repro.paper.definitions import load_table
from oracle_repro.paper.selection import Options, plan_table
from tests.support.results import image_files, numbers


@pytest.fixture
def threaded(monkeypatch):
    monkeypatch.setattr(Crew, "width", lambda self: 3)


def watch(patch, owner, name, seen, note):
    original = getattr(owner, name)

    def watched(*arguments, **keywords):
        seen.append(note(*arguments))
        return original(*arguments, **keywords)

    patch.setattr(owner, name, watched)


def test_files_are_written_while_the_next_batch_is_drawn(small, tmp_path, monkeypatch, request):
    expected, drawn, waited = numbers(small(store=tmp_path / "plain")), [], []
    request.getfixturevalue("threaded")
    second = threading.Event()

    def draw(*_):
        if drawn:
            second.set()
        return threading.current_thread()

    watch(monkeypatch, jobs, "sample_images", drawn, draw)
    watch(monkeypatch, shelf, "write_sample", waited, lambda *_: second.wait(20))
    assert numbers(small()) == expected
    assert (set(drawn), waited) == ({threading.current_thread()}, [True] * 8)


@pytest.mark.usefixtures("threaded")
def test_an_interruption_keeps_what_was_drawn_and_leaves_no_thread(small, tmp_path, monkeypatch):
    def interrupt(*_):
        if len(calls) == 2:
            raise KeyboardInterrupt

    watch(monkeypatch, jobs, "sample_images", calls := [], interrupt)
    with pytest.raises(KeyboardInterrupt):
        small()
    assert len(image_files(tmp_path / "store")) == 4
    assert not [x for x in threading.enumerate() if x.name.startswith("ThreadPool")]


@pytest.mark.usefixtures("threaded")
def test_a_full_disk_in_a_thread_ends_the_run(small, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(StoreError, match="free some space"):
        small()


def test_a_batch_grows_to_the_free_memory_and_halves_where_that_was_wrong(tmp_path, monkeypatch):
    def note(shop, order, peak_bytes, count):
        with monkeypatch.context() as gpu:  # a sample takes 1 GB, and 10 GB are free
            gpu.setattr("oracle_repro.models.view.View.device", torch.device("cuda"))
            gpu.setattr(torch.cuda, "memory_allocated", lambda device: 5e9)
            gpu.setattr(workshops, "free_bytes", lambda device: 10.1e9)
            noted(shop, order, 5e9 + count * 1e9, count)

    def size(model, texts, *_):
        if len(texts) > 5:
            sizes.append(len(texts))
            raise OutOfMemoryError("Out of memory.")
        return len(texts)

    noted, options = workshops.Workshop.note_memory, Options(store=tmp_path, limit=12, device="cpu")
    monkeypatch.setattr(workshops.Workshop, "note_memory", note)
    watch(monkeypatch, jobs, "sample_images", sizes := [], size)
    arm = plan_table(load_table(3), "mini", options).arms[0]
    order, batch = replace(arm.order, fits_memory=True), arm.batches()[0]
    drawn = errands.draw_samples(Desk(torch.device("cpu")), order, batch, None)
    assert sizes == [1, 7, 3, 3, 3, 2]
    assert [x.record["seed"] for x in drawn] == [sample.seed for sample in batch]


@pytest.mark.parametrize("number", [2, 4])
def test_a_table_fills_the_gpu_unless_it_is_given_a_batch_size(number, tmp_path):
    def experiment(**options):
        asked = Options(store=tmp_path, device="cpu", prompts=["shapes"], **options)
        return plan_table(load_table(number), "paper", asked).experiment

    assert (experiment().fits_memory, experiment(batch_size=2).fits_memory) == (True, False)


def test_a_control_reuses_another_row_and_costs_what_it_would_alone(small, tmp_path, monkeypatch):
    rows = {"methods": ["oracle", "random-rotation", "best-of-n"]}
    watch(monkeypatch, jobs, "sample_images", draws := [], lambda *_: 1)
    watch(monkeypatch, Oracle, "turn", turns := [], lambda *_: 1)
    shared = small(**rows)
    assert (len(draws), len(turns)) == (2 * 4, 2)
    monkeypatch.setattr("oracle_repro.engine.drawing.earlier_of", lambda *_: None)
    alone = small(store=tmp_path / "alone", **rows)
    assert (len(draws), len(turns)) == (2 * (4 + 5), 2 + 4)
    assert numbers(shared) == numbers(alone)
    for ours, theirs in zip(shared.expenses, alone.expenses, strict=True):
        assert (ours.runs, ours.evaluations) == (theirs.runs, theirs.evaluations)
    assert [x.id for arm in shared.arms for x in arm.stored()] == [
        x.id for arm in alone.arms for x in arm.stored()
    ]
