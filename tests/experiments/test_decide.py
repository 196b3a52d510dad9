"""`--decide`: which rows get seeds, when it stops, and how often it is wrong."""

import json
import math
from types import SimpleNamespace

import pytest

from oracle_repro import InputError
from oracle_repro.engine.cells import Place
from oracle_repro.paper import deciding
from oracle_repro.paper.deciding import Rounds
from oracle_repro.paper.definitions import load_table
from oracle_repro.paper.results import conclude
from oracle_repro.paper.simulation.tables import World, simulate
from reproductions import test_tables as reproductions
from tests.support.commands import run
from tests.support.made_up import engine_result, plan_of
from tests.support.results import numbers

HARD = ("sdxl", "drawbench")


def decided(number=2, share=lambda place: 1, error=0.5, until=math.inf, **changes):
    """One model and prompt set has this error, and the others next to none."""

    def measure(plan):
        return engine_result(plan, share, lambda p: error if p[1:3] == HARD else 0.02, **changes)

    plan = plan_of(number, decide=True)
    stops = (rounds := Rounds(plan, measure(plan), measure, until, print)).decide()
    seeds = {group: rounds.plan.seeds_on(group) for group in stops}
    return conclude(rounds.plan, rounds.result).verdict, seeds, stops


def test_only_the_undecided_rows_get_seeds():
    verdict, seeds, _ = decided()
    # The corrected interval is 3.78 errors wide on each side, and 3.78 × 0.5 / √4 is under 1.
    assert (verdict, seeds.pop(HARD), set(seeds.values())) == ("reproduced", 4, {1})


def test_one_refuted_gain_ends_all_the_rounds():
    verdict, seeds, stops = decided(share=lambda place: place.model == "sdxl")
    assert (verdict, set(seeds.values())) == ("not reproduced", {1})
    assert stops[HARD] == "another part has decided the table"


@pytest.mark.parametrize(
    ("options", "seeds", "reason"),
    [
        ({"error": 1, "seed_share": 0.1}, 4, "more seeds cannot help"),
        ({"error": 9}, 4, "more seeds cannot help"),
        (
            {"error": 1, "share": lambda p: 0.4 if p[1:3] == HARD else 1},
            32,
            "it has the most seeds",
        ),
        ({"until": 0}, 1, "the time is spent"),
    ],
)
def test_it_says_why_it_stopped_undecided(options, seeds, reason):
    _, found, stops = decided(**options)
    assert (found[HARD], stops[HARD]) == (seeds, reason)


def test_a_round_starts_only_if_it_is_expected_to_end_in_time(monkeypatch):
    monkeypatch.setattr(deciding.time, "monotonic", lambda: 0)
    needed = 2 * 200 * 2 * 5.0  # rows, prompts and seeds that no store has, and seconds for each
    assert decided(until=needed - 1)[1][HARD] == 1
    assert decided(until=needed + 1)[1][HARD] > 1


def test_seeds_cannot_decide_fid():
    plan = plan_of(5, decide=True)
    stops = Rounds(plan, engine_result(plan, error=lambda _: 9), None, math.inf, print).decide()
    assert set(stops.values()) == {"more seeds cannot help"}


def test_the_intervals_allow_for_every_round():
    place = Place("gain", *HARD, "oracle", "clip")
    assert plan_of(2, decide=True).tails(place) == pytest.approx((0.025 / 10, 0.025 / 160))


@pytest.mark.parametrize("plan", [1, None], ids=["one seed", "in rounds"])
def test_the_error_rates_in_simulation(plan):
    nothing, half, true = (simulate(World(load_table(2), x), 100, 1, plan) for x in (0, 0.5, 1))
    assert sum(each.any_reproduced for each in nothing) <= 5
    assert sum(each.verdict == "not reproduced" for each in nothing) > 60
    for runs in (half, true):
        assert sum(each.verdict == "not reproduced" for each in runs) <= 5
    if plan is None:
        assert sum(each.verdict == "reproduced" for each in true) > 90


def test_the_simulation_is_a_seeded_command():
    first, again, other = (
        run("simulate", "--runs=1", f"--seed={seed}", "--format=csv") for seed in (0, 0, 1)
    )
    assert first.stdout == again.stdout != other.stdout


def test_rounds_on_a_miniature(small, monkeypatch):
    """A small target, so that twelve prompts cannot reach it."""
    monkeypatch.setattr(deciding, "miniature_target", lambda: 0.01)
    options = {"limit": 12, "batch_size": 12, "metrics": ["judge", "mini-vendi"]}
    options |= {"methods": ["oracle", "random-rotation"]}
    stopped = small(decide=True, hours=0.0, **options)
    assert (list(stopped.stops.values()), stopped.work.images) == (["the time is spent"], 36)

    result = small(decide=True, **options)
    assert list(result.stops.values()) == ["more seeds cannot help"]
    assert ([arm.seeds for arm in result.arms], result.work.images) == ([4, 4, 1], 72)
    four, one = (numbers(small(seeds=seeds, **options)) for seeds in (4, 1))
    for place, (value, _) in numbers(result).items():
        assert value == (one if place.method == "random-rotation" else four)[place][0]
    again = small(decide=True, hours=0.0, **options)  # what is stored takes no time
    assert (numbers(again), again.work.images) == (numbers(result), 0)


@pytest.mark.parametrize(("number", "metric"), [(5, "mini-frechet"), (3, "mini-clip")])
@pytest.mark.slow
def test_a_miniature_without_an_accuracy_has_nothing_to_decide(small, number, metric):
    result = small(number, decide=True, metrics=[metric], models=["mini-sd3"] * (number == 5))
    assert result.stops == {}
    config = SimpleNamespace(option=SimpleNamespace(record=False))
    vars(result)["verdict"] = "repeats"
    with pytest.raises(pytest.fail.Exception, match="Nothing was decided"):
        reproductions.test_table(lambda *_: result, config, result.plan.table, "mini")


def test_the_command_leaves_the_baselines_out(tmp_path):
    options = ["--mini", "--decide", "--hours=0", "--limit=3", f"--store={tmp_path}", "--json"]
    report = json.loads(run("table", 3, *options).stdout)
    assert [cost["method"] for cost in report["costs"]] == ["gaussian", "oracle"]
    assert report["rounds"][0]["outcome"] == "undecided, and the time is spent"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hours": 1.0}, "give that too"),
        ({"decide": True, "hours": -1.0}, "hours"),
        ({"decide": True, "seeds": 2}, "leave out --seeds"),
        ({"decide": True, "limit": 2}, "own prompt sets"),
        ({"decide": True, "methods": ["initno"]}, "add --method oracle"),
    ],
)
def test_options_that_do_not_fit(options, message):
    with pytest.raises(InputError, match=message):
        plan_of(2, **options)
