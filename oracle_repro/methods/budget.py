"""Sets a method's effort so that it spends a given number of runs."""

from collections.abc import Callable
from functools import cache

from oracle_repro.methods.base import Method

SLACK = 0.1  # best of 2 costs two runs and its scorer's work, and must still fit a budget of 2
NEAR = 0.02  # an effort that leaves less than this share unspent ends the search
MOST_EFFORT = 10_000
GROWTH = 16  # from one trial to the next, so that a cost which grows fast is found out cheaply


def effort_limits(method: Method, name: str) -> tuple[int, int]:
    low, high = 1, MOST_EFFORT
    for rule in type(method).model_fields[name].metadata:
        low = max(low, getattr(rule, "ge", low), getattr(rule, "gt", 0) + 1)
        high = min(high, getattr(rule, "le", high), getattr(rule, "lt", high + 1) - 1)
    return low, high


def spends(runs: float, budget: float) -> bool:
    return abs(runs / budget - 1) <= SLACK


def fit_effort(method: Method, budget: float, cost: Callable[[Method], float]) -> int | None:
    """The most effort that stays within the budget, or the least if none does. It takes one more
    only where that spends the budget and this does not. None if effort does not change the cost.

    `cost` measures a method's runs. They are taken to rise with the effort, but not evenly.
    """
    if (name := method.effort) is None:
        return None
    at = cache(lambda effort: cost(method.changed(**{name: effort})))
    below, high = effort_limits(method, name)
    if below == high or at(trial := below + 1) <= at(below):
        return None
    above = None
    while at(below) < (1 - NEAR) * budget:
        if at(trial) > budget:
            above = other = trial
        elif at(trial) <= at(below):  # it stops by itself before this
            break
        else:
            other, below = above or below, trial
        if below == high or above == below + 1:
            break
        slope = (at(other) - at(below)) / (other - below)
        most = min(high, GROWTH * below, above - 1 if above else high)
        trial = min(max(below + int((budget - at(below)) / slope), below + 1), most)
    return above if above and not spends(at(below), budget) and spends(at(above), budget) else below
