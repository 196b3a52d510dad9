"""The processes that help with a miniature table on a CPU."""

import time

import psutil
import pytest
import torch

from oracle_repro import PromptWarning, compare
from oracle_repro.engine import drawing, errands, helpers
from oracle_repro.reproduce import Display
from tests.support.results import image_files, made, numbers


@pytest.fixture
def two_cores(monkeypatch):
    for name, value in [("MOST_PROCESSES", 2), ("FEWEST_IMAGES", 8), ("cores", lambda: 2)]:
        monkeypatch.setattr(helpers, name, value)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def children():
    found = psutil.Process().children()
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
    with pytest.warns(PromptWarning, match="never learned 'zebra'"):
        result = small(display=Display(say=(said := []).append), **options)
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


@pytest.mark.usefixtures("two_cores")
def test_a_short_run_starts_none(small, monkeypatch):
    monkeypatch.setattr(helpers, "Popen", pytest.fail)
    assert made(small(limit=3)) == (6, 24)
    assert made(small(limit=4)) == (2, 8)
