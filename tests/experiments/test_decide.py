"""The rounds: which models get seeds, when that stops, and how often a verdict is wrong."""

import json
from statistics import fmean
from types import SimpleNamespace

import pytest

from oracle_repro import InputError, reproduce
from oracle_repro.engine.cells import Place
from oracle_repro.output.notes import next_step
from oracle_repro.paper import deciding, results
from oracle_repro.paper.deciding import Rounds
from oracle_repro.paper.definitions import ROUNDS, load_table
from oracle_repro.paper.results import conclude
from oracle_repro.paper.simulation.tables import World, simulate
from reproductions import test_tables as reproductions
from tests.support.commands import run
from tests.support.made_up import engine_result, plan_of
from tests.support.results import numbers


def measurer(share=lambda place: 1, error=1.5, **changes):
    """SDXL has this error in each gain, and the other model next to none."""
    return lambda plan: engine_result(
        plan, share, lambda p: error if p.model == "sdxl" else 0.02, **changes
    )


def decided(options=None, number=2, **world):
    def measure(plan):
        return conclude(plan, measurer(**world)(plan))

    plan = plan_of(number, **{"decide": True} if options is None else options)
    result = Rounds(measure(plan), plan, measure, deciding.time.monotonic(), print).decide()
    return result, {arm.model: arm.seeds for arm in result.arms if arm.row == "oracle"}


def test_only_an_undecided_model_gets_seeds_and_only_for_two_rows():
    result, seeds = decided({})
    # Its eight gains have an error of 1.5 / √8, and 3.3 of those are under 1 from 4 seeds on.
    assert (result.verdict, seeds) == ("reproduced", {"sdxl": 4, "sd3.5-medium": 1})
    assert {arm.seeds for arm in result.arms if arm.row == "initno"} == {1}


def test_one_refuted_model_ends_all_the_rounds():
    result, seeds = decided(share=lambda place: place.model == "sdxl")
    assert (result.verdict, set(seeds.values())) == ("not reproduced", {1})
    assert result.stops["sdxl"] == "another part has decided the table"


@pytest.mark.parametrize(
    ("world", "seeds", "reason"),
    [
        ({"error": 3, "seed_share": 0.1}, 4, "more seeds cannot help"),
        ({"error": 30}, 4, "more seeds cannot help"),
        ({"share": lambda p: 0.4 if p.model == "sdxl" else 1}, 32, "it has the most seeds"),
        ({"options": {"hours": 0.0}}, 1, "the time is spent"),
    ],
)
def test_it_says_why_it_stopped_undecided(world, seeds, reason):
    result, found = decided(**world)
    assert (result.verdict, found["sdxl"], result.stops["sdxl"]) == ("inconclusive", seeds, reason)


def test_a_round_starts_only_if_it_is_expected_to_end_in_time(monkeypatch):
    monkeypatch.setattr(deciding.time, "monotonic", lambda: 0)
    hours = 2 * 289 * (2 + 1) * 5.0 / 3600  # rows, prompts, seeds that no store has, and seconds
    assert decided({"hours": hours - 0.001})[1]["sdxl"] == 1
    assert decided({"hours": hours + 0.001})[1]["sdxl"] > 1


def test_by_default_the_rounds_keep_within_twelve_hours_of_drawing():
    result, seeds = decided({}, share=lambda place: 0.4 if place.model == "sdxl" else 1)
    assert seeds["sdxl"] == 12
    assert 2 * 289 * (12 + 1) * 5.0 < 12 * 3600 < 2 * 289 * (16 + 1) * 5.0
    assert "--hours" in next(next_step(result))


def test_a_rerun_gets_as_far_though_a_sample_always_fails(monkeypatch):
    monkeypatch.setattr(deciding, "gaps_of", lambda arm: SimpleNamespace(images=1))
    assert decided({"hours": 0.0})[1]["sdxl"] == 4


@pytest.mark.parametrize(
    ("number", "options"), [(5, {}), (2, {"hours": 0.0}), (2, {"metrics": ["pickscore"]})]
)
def test_no_seeds_are_promised_where_none_can_come(number, options):
    assert "12 hours" in deciding.time_allowed(plan_of(2))[0]
    assert deciding.time_allowed(plan_of(number, **options)) == []


def test_the_seeds_come_by_default_and_before_the_baselines(monkeypatch, tmp_path):
    def engine(plan, work, first_only):
        events.append(("run", plan.seeds_on(("sdxl", "drawbench")), first_only))
        found = measurer()(plan)
        arms = plan.stages[0] if first_only else plan.arms
        cells = [cell for cell in found.cells if cell.method in {arm.row for arm in arms}]
        costs = [x for x in found.expenses if x.method in {arm.row for arm in arms}]
        return type(found)(plan, arms, work, cells, costs)

    events, plan = [], plan_of(2, store=tmp_path)
    monkeypatch.setattr(reproduce, "check_table", lambda *_: (plan, None))
    monkeypatch.setattr(reproduce, "run", engine)
    display = reproduce.Display(show=lambda page: events.append(page[0].split(":")[0]))
    result = reproduce.run_table(2, "paper", plan.options, display)
    rounds = [("run", seeds, True) for seeds in (1, 2, 3, 4)]
    assert events == [*rounds, "Table 2 is reproduced", ("run", 4, False)]
    assert (result.verdict, result.plan.partial) == ("reproduced", False)


@pytest.mark.parametrize("options", [{"seeds": 1}, {"limit": 50}, {"methods": ["initno"]}])
def test_some_options_add_no_seeds(options):
    assert (plan_of(2).adds_seeds, plan_of(2, **options).adds_seeds) == (True, False)


def test_seeds_cannot_decide_fid():
    result, seeds = decided(number=5, error=9)
    assert (result.stops["sdxl"], seeds["sdxl"]) == ("more seeds cannot help", 1)


def test_all_the_looks_together_spend_one_error_rate():
    place = Place("gain", "sdxl", "drawbench", "oracle", "clip")
    looks = [plan_of(2).with_seeds({"sdxl": n}).tails(place)[1] for n in ROUNDS]
    assert sum(looks) == pytest.approx(plan_of(2, seeds=1).tails(place)[1]) == 0.025 / 16


def outcomes(runs=200, **world):
    return simulate(World(load_table(2), **world), runs, seed=1, most=4)


def test_one_seed_decides_table_2_nine_times_in_ten():
    assert fmean(x.first == "reproduced" for x in outcomes(share=1)) >= 0.9
    assert fmean(x.first == "not reproduced" for x in outcomes(share=0)) >= 0.9


@pytest.mark.parametrize(
    ("world", "wrong"),
    [
        ({"share": 1, "spread": 2}, "not reproduced"),
        ({"share": 0.5}, "not reproduced"),
        ({"share": 0, "correlation": 0.8}, "reproduced"),
        ({"share": 1, "only": "metric"}, "reproduced"),
        ({"share": 1, "only": "model"}, "reproduced"),
    ],
)
def test_verdicts_are_seldom_wrong(world, wrong):
    found = outcomes(100, **world)
    assert sum(x.last == wrong for x in found) <= 5
    assert sum(x.covers for x in found) >= 89  # under three standard deviations below 95


@pytest.mark.slow
def test_the_simulation_is_a_seeded_command():
    first, again, other = (
        json.loads(run("simulate", "--runs=1", f"--seed={seed}", "--json").stdout)
        for seed in (0, 0, 1)
    )
    assert first == again != other
    assert first["power"].keys() == {"1", "2", "3"}
    assert {case["table"] for case in first["verdicts"]} == set(range(1, 9))
    assert "Table 8: twice the spread" in run("simulate", "--runs=1").stdout


def test_rounds_on_a_miniature(small, monkeypatch):
    """A small target, so that twelve prompts cannot reach it."""
    monkeypatch.setattr(results, "miniature_target", lambda: 0.01)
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
        ({"hours": 1.0, "seeds": 2}, "--hours .* leave out --seeds"),
        ({"decide": True, "hours": -1.0}, "hours"),
        ({"decide": True, "seeds": 2}, "leave out --seeds"),
        ({"decide": True, "limit": 2}, "own prompt sets"),
        ({"decide": True, "methods": ["initno"]}, "add --method oracle"),
    ],
)
def test_options_that_do_not_fit(options, message):
    with pytest.raises(InputError, match=message):
        plan_of(2, **options)
