"""Equal cost, and sweeps."""

import json
from pathlib import Path

import pytest
from pydantic import Field

from oracle_repro import FailureWarning, Method
from oracle_repro.methods.budget import fit_effort


class Knob(Method):
    effort = "n"
    n: int = Field(default=5, ge=2, le=300)

    def run(self, job):
        return job.initial


@pytest.mark.parametrize(
    ("cost", "budget", "effort"),
    [
        (lambda n: n, 7.5, 7),
        (lambda n: n + 0.15, 3, 3),  # a little over, where one less would leave a third unspent
        (lambda n: n + 0.5, 3, 2),
        (lambda n: 1 + n / 100, 3, 200),
        (lambda n: n**2, 99, 10),
        (lambda n: n**2, 110, 10),
        (lambda n: n, 1, 2),
        (lambda n: n, 1000, 300),
        (lambda n: min(n, 3), 10, 3),
        (lambda n: 4, 10, None),
    ],
)
def test_the_effort_that_fits(cost, budget, effort):
    tried = []
    assert fit_effort(Knob(), budget, lambda m: tried.append(m.n) or cost(m.n)) == effort
    assert len(tried) <= 9


def test_an_effort_that_is_refused_or_fails_is_passed_over():
    class Pairs(Knob):
        n: int = Field(default=4, ge=1, multiple_of=2)

    assert fit_effort(Pairs(), 9.5, lambda method: None if method.n == 2 else method.n + 1) == 8


def test_a_sweep_is_paired_by_its_value_whatever_the_budget(quick):
    def scaled(job, steps, eta=1):
        return job.initial * (1 + eta)

    sweep = {"eta": [0.01, float("inf")]}
    with pytest.warns(FailureWarning):
        result = quick("oracle(steps=1, eta=0.1)", scaled, sweep=sweep, budget=2, limit=1)
    assert ([x["sweep"] for x in result.costs[2:]], "plot" in result.data) == (
        [0.01, "Infinity"],
        True,
    )

    asked = {"against": scaled, "sweep": {"eta": [0.01, 0.2]}, "budget": 2, "limit": 1}
    gains = quick("oracle(steps=1)", **asked).gains
    assert {(x["sweep"], x["against"]) for x in gains} == {
        (v, f"scaled(eta={v})") for v in (0.01, 0.2)
    }


def redraw(job, n=1):
    for _ in range(n):
        job.images(job.initial)
    return job.initial


def test_every_method_spends_the_budget_or_says_why_not(quick):
    def idle(job, steps=3):
        return job.initial.roll(steps, -1)

    methods = (
        "oracle",
        "best-of-n",
        redraw,
        idle,
        "oracle(steps=1)",
        "stable-noise",
        lambda job: -job.initial,
    )
    result = quick(*methods, budget=3, limit=2)
    costs = {cost["method"]: cost for cost in result.costs}
    for name in ("oracle", "best-of-n", "redraw"):
        assert (costs[name]["runs"], costs[name]["budget_note"]) == (
            pytest.approx(3, rel=0.1),
            None,
        )
    assert (costs["redraw"]["fitted"], costs["idle"]["settings"]) == ({"n": 2}, {"steps": 3})
    reasons = {
        "idle": "the cost was not found to grow with steps",
        "oracle(steps=1)": "you set steps",
        "stable-noise": "iterations=1 comes nearest, at 5.",
        "<lambda>": "no setting is named as an effort (steps, ",
    }
    for name, reason in reasons.items():
        assert f"{name} cannot use the budget, since {reason}" in " ".join(repr(result).split())


def test_several_budgets_are_paired_by_budget_and_plotted(command, monkeypatch):
    options = "--method=oracle", "--against=best-of-n", "--budget=2,3", "--metric=judge", "--json"
    data = json.loads(command(*options).stdout)
    pairs = {(x["label"], x["against"]) for x in data["gains"] if not x["control"]}
    assert pairs == {(f"oracle at {n} runs", f"best-of-n at {n} runs") for n in (2, 3)}
    turns = [x["against"] for x in data["gains"] if "turn" in x["label"] and x["metric"] == "judge"]
    assert turns == [f"best-of-n at {n} runs" for n in (2, 3)]
    assert not any(cost["label"].startswith("Best of") for cost in data["costs"])  # it has those
    assert Path(data["plot"]).read_bytes().startswith(b"\x89PNG")

    monkeypatch.setattr("oracle_repro.engine.crew.desk.load_pipeline", lambda *_, **__: 1 / 0)
    again = json.loads(command(*options).stdout)
    assert (again["made"], again["gains"]) == ({"images": 0, "scores": 0}, data["gains"])
    ahead = json.loads(command(*options, "--dry-run").stdout)
    assert [row["method"] for row in ahead["rows"]] == [cost["label"] for cost in data["costs"]]


def test_a_sweep_of_a_setting(quick):
    result = quick("oracle(steps=1)", "best-of-n(n=1)", sweep={"eta": [0.01, 0.3]}, plot="a.pdf")
    assert [(x["sweep"], round(x["angle"], 3)) for x in result.noise[1:3]] == [
        (0.01,) * 2,
        (0.3,) * 2,
    ]
    assert result.costs[2]["label"] == "oracle(steps=1, eta=0.3)"
    gains = [x["value"] for x in result.gains if x["metric"] == "judge" and x["sweep"]]
    lines = [line.get_xydata().tolist() for line in result.plot().axes[0].lines]
    assert [[0.01, gains[0]], [0.3, gains[1]]] in lines
    assert Path("a.pdf").read_bytes().startswith(b"%PDF")


def test_a_sweep_of_a_sampling_option(command):
    options = "--method=gaussian", "--sweep=num-inference-steps=1,2", "--samples", "--json"
    samples = json.loads(command(*options).stdout)["samples"]
    assert [(x["sweep"], x["num_inference_steps"]) for x in samples] == [(1, 1)] * 3 + [(2, 2)] * 3
