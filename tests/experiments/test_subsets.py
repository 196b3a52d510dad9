"""A row that runs on some of the prompts, and seconds that come from a few single images."""

import pytest
import torch

from oracle_repro import load_prompts
from oracle_repro.engine.drawing import tasks_on_a_gpu
from oracle_repro.engine.experiment import Experiment, Row, Setup
from oracle_repro.engine.plan import Plan, some_of
from oracle_repro.engine.run import run
from oracle_repro.engine.store import Store
from tests.support.results import numbers

PROMPTS = load_prompts("shapes")[:9]


def measure(store, prompts=PROMPTS, subset=None, **changes):
    rows = {name: Row(label=name, method=name) for name in ("gaussian", "oracle")}
    rows["turn"] = Row(
        label="Turn", method="random-rotation", settings={"angle": 0.5}, subset=subset
    )
    experiment = Experiment(
        models={"mini-turbo": Setup()},
        prompts={"few": prompts},
        rows=rows,
        metrics=["mini-clip", "mini-vendi"],
        focus="oracle",
        **changes,
    )
    return run(Plan(experiment, torch.device("cpu"), Store(store)))


def test_a_subset_has_the_numbers_of_a_run_on_only_those_prompts(tmp_path):
    result = measure(tmp_path, subset=4)
    assert [arm.size for arm in result.arms] == [9, 9, 4]
    alone = measure(tmp_path, [x for x in PROMPTS if x.text in some_of(PROMPTS, 4)])
    own = {place: x for place, x in numbers(result).items() if place.method == "turn"}
    assert (len(own), alone.work.images) == (6, 0)
    for place, (value, interval) in own.items():
        assert (value, interval) == (
            numbers(alone)[place][0],
            pytest.approx(numbers(alone)[place][1]),
        )


def test_the_choice_does_not_depend_on_the_order_and_grows_by_adding():
    assert some_of(PROMPTS, 3) == some_of(PROMPTS[::-1], 3) < some_of(PROMPTS, 5)
    assert some_of(PROMPTS, 3) != {prompt.text for prompt in PROMPTS[:3]}


def test_a_gpus_batches_do_not_depend_on_what_is_stored(tmp_path):
    def batches(store):
        plan = Plan(experiment, torch.device("cpu"), Store(store))
        return [[sample.name for sample in batch] for _, batch in tasks_on_a_gpu(plan.arms[0])]

    whole = {"prompts": {"few": load_prompts("shapes")[:40]}, "timed_alone": 2}
    experiment = measure(tmp_path, PROMPTS[:3]).plan.experiment.model_copy(update=whole)
    fresh = batches(tmp_path / "empty")
    assert list(map(len, fresh)) == [1, 1, 8, 8, 8, 8, 6]
    assert [x for x in batches(tmp_path) if x[1:]] == fresh[2:]


def test_only_the_timed_prompts_give_the_seconds(tmp_path):
    cells = measure(tmp_path, subset=2, timed_alone=3).cells
    timed = {(c.kind, c.method): (c.n, c.lost) for c in cells if c.metric == "seconds"}
    assert timed == {
        ("level", "oracle"): (3, 0),
        ("level", "turn"): (2, 0),
        ("ratio", "turn"): (2, 0),
    }
