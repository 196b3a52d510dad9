"""The processes that help with a miniature table on a CPU."""

import sys
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch

from oracle_repro import PromptWarning, compare
from oracle_repro.engine import drawing, errands, helpers
from oracle_repro.paper.definitions import load_table
from oracle_repro.paper.selection import Options, plan_table
from oracle_repro.process import container_bytes
from oracle_repro.reproduce import Display
from tests.support.commands import ROOT
from tests.support.results import image_files, made, numbers


@pytest.fixture
def two_cores(monkeypatch):
    for name, value in [("MOST_PROCESSES", 2), ("FEWEST_IMAGES", 8), ("cores", lambda: 2)]:
        monkeypatch.setattr(helpers, name, value)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def children(parent=None):
    found = (parent or psutil.Process()).children()
    return [x for x in found if helpers.PROGRAM in (x.as_dict(["cmdline"])["cmdline"] or ())]


def before_drawing(monkeypatch, action):
    """In this process alone, as a helper has no patches."""
    original = drawing.tasks_for

    def delayed(*arguments):
        action()
        return original(*arguments)

    monkeypatch.setattr(drawing, "tasks_for", delayed)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.slow
@pytest.mark.usefixtures("two_cores")
def test_a_helper_draws_the_same_table_and_its_warnings_arrive(small, tmp_path, monkeypatch):
    (prompts := tmp_path / "prompts.txt").write_text("a red ring\na zebra\na blue cross\na ring")
    options = {"prompts": [str(prompts)], "metrics": ["mini-clip"]}
    with monkeypatch.context() as alone:
        alone.setattr(helpers, "MOST_PROCESSES", 1)
        with pytest.warns(PromptWarning, match="zebra"):
            expected = small(store=tmp_path / "alone", **options)

    before_drawing(monkeypatch, lambda: wait_for(lambda: not children()))
    monkeypatch.setattr("oracle_repro.engine.workshop.Workshop.job", pytest.fail)
    (tmp_path / "sitecustomize.py").write_text("print('a banner', flush=True)")
    monkeypatch.setattr("sys.path", [str(tmp_path), *sys.path, tmp_path])  # a Path too
    with pytest.warns(PromptWarning, match="never learned 'zebra'") as warned:
        result = small(display=Display(say=(said := []).append), **options)
    assert Path(warned.pop(PromptWarning).filename).name == "conftest.py"
    ours, theirs = ({k: v for k, (v, _) in numbers(x).items()} for x in (result, expected))
    assert (ours, made(result)) == (pytest.approx(theirs, abs=1e-4), made(expected))
    ours, theirs = ([s.id for arm in x.arms for s in arm.stored()] for x in (result, expected))
    assert ours == theirs  # which are hashes of the pixels and the noise
    assert [x.runs for x in result.expenses] == [x.runs for x in expected.expenses]
    assert (result.provenance, len(said)) == (expected.provenance, 1)
    assert result.provenance[0]["hardware"].endswith(" 1 threads")
    assert torch.get_num_threads() == 2


@pytest.mark.slow
@pytest.mark.usefixtures("two_cores")
def test_a_helper_leaves_a_users_code_to_the_caller(tmp_path, monkeypatch):
    def antithetic(job):
        return -job.initial

    def noted(shop, order, *rest):
        rows.add(order.row)
        return original(shop, order, *rest)

    rows, original, said = set(), errands.draw_together, []
    monkeypatch.setattr(errands, "draw_together", noted)
    monkeypatch.setattr("oracle_repro.comparison.say", said.append)
    before_drawing(monkeypatch, lambda: wait_for(lambda: not children()))
    options = {"models": "mini-turbo", "limit": 4, "controls": False, "device": "cpu"}
    options |= {"metrics": lambda images, texts: [1] * len(images), "against": "antithetic"}
    result = compare(methods=[antithetic, "oracle", "best-of-n(n=2)"], store=tmp_path, **options)
    assert (len(rows), "antithetic" in rows.pop(), len(result.samples)) == (1, True, 12)
    assert not [line for line in said if "helper" in line]
    assert {x["hardware"][-10:] for x in result.data["provenance"]} == {" 1 threads"}


@pytest.mark.usefixtures("two_cores")
def test_a_helper_that_cannot_start_loses_nothing(small, monkeypatch):
    monkeypatch.setattr("sys.executable", "/no/such/python")
    result = small(display=Display(say=(said := []).append))
    assert (made(result), result.work.losses, said[0][:16]) == ((8, 32), [], "A helper process")


@pytest.mark.usefixtures("two_cores")
def test_a_helper_that_dies_loses_nothing(small, tmp_path, monkeypatch):
    before_drawing(monkeypatch, lambda: [child.kill() for child in children()])
    result = small(display=Display(say=(said := []).append))
    assert (len(image_files(tmp_path / "store")), result.work.losses) == (8, [])
    assert said[0].startswith("A helper process failed")


@pytest.mark.usefixtures("two_cores")
def test_an_interruption_ends_the_helpers(small, monkeypatch):
    def interrupt():
        started.extend(children())
        raise KeyboardInterrupt

    started = []
    before_drawing(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        small()
    assert ([x.is_running() for x in started], torch.get_num_threads()) == ([False], 2)


@pytest.mark.slow
@pytest.mark.usefixtures("two_cores")
def test_a_helpers_warnings_outlive_an_interruption(small, tmp_path, monkeypatch):
    def interrupt():
        wait_for(lambda: not children())
        raise KeyboardInterrupt

    (prompts := tmp_path / "prompts.txt").write_text("a red ring\na zebra\na blue cross\na ring")
    before_drawing(monkeypatch, interrupt)
    with pytest.warns(PromptWarning, match="zebra"), pytest.raises(KeyboardInterrupt):
        small(prompts=[str(prompts)], metrics=["mini-clip"])


@pytest.mark.slow
def test_a_helper_ends_when_its_parent_is_killed(tmp_path):
    program = "from oracle_repro.engine import helpers as h; h.how_many = lambda *_: 1; "
    program += "from oracle_repro.cli import app; app()"
    words = "table", "2", "--mini", "--device=cpu", "--seeds=50", f"--store={tmp_path}"
    with psutil.Popen([sys.executable, "-c", program, *words], cwd=ROOT) as parent:
        try:
            wait_for(lambda: children(parent) and image_files(tmp_path))
            (helper,) = children(parent)
        finally:
            parent.kill()
    try:
        wait_for(lambda: not helper.is_running() or helper.status() == psutil.STATUS_ZOMBIE)
    finally:
        with suppress(psutil.NoSuchProcess):
            helper.kill()


@pytest.mark.usefixtures("two_cores")
def test_helpers_start_only_where_they_help(tmp_path, monkeypatch):
    plan = plan_table(load_table(3), "mini", Options(store=tmp_path, device="cpu"))
    monkeypatch.setattr(helpers, "free_bytes", lambda device: 10**11)
    assert [helpers.how_many(plan, images) for images in (7, 8)] == [0, 1]
    assert helpers.how_many(replace(plan, hired=plan.crew), 8) == 0
    assert helpers.how_many(replace(plan, device=torch.device("cuda")), 8) == 0
    for limit, count in [("max\n", 1), ("3000000000\n", 0)]:
        (file := tmp_path / "memory.max").write_text(limit)
        with monkeypatch.context() as container:
            container.setattr(helpers, "container_bytes", partial(container_bytes, file))
            assert helpers.how_many(plan, 8) == count
    monkeypatch.setenv("LOCAL_RANK", "0")
    assert helpers.how_many(plan, 8) == 0


def test_the_callers_autocast_changes_nothing_in_the_store(small, tmp_path):
    with torch.autocast("cpu"):
        found = numbers(small(store=tmp_path / "cast"))
    assert found == numbers(small())
