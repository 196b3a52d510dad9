"""Sets a method's effort so that it spends a given number of runs."""

from collections.abc import Callable
from contextlib import suppress

from oracle_repro.errors import InputError
from oracle_repro.methods.base import Method

IN_RUNS = "budget"  # a method with an effort of this name fits itself to it
SLACK = 0.1  # best of 2 costs two runs and its scorer's work, and must still fit a budget of 2
NEAR = 0.02  # an effort that leaves less than this share unspent ends the search
MOST_EFFORT = 10_000
TRIES = 8  # of neighbouring efforts
GROWTH = 16  # from one trial to the next, so that a cost which grows fast is found out cheaply


def effort_limits(kind: type[Method], name: str) -> tuple[int, int]:
    low, high = 1, MOST_EFFORT
    for rule in kind.model_fields[name].metadata:
        low = max(low, getattr(rule, "ge", low), getattr(rule, "gt", 0) + 1)
        high = min(high, getattr(rule, "le", high), getattr(rule, "lt", high + 1) - 1)
    return low, high


def spends(runs: float, budget: float) -> bool:
    return abs(runs / budget - 1) <= SLACK


def fit_effort(
    method: Method, budget: float, cost: Callable[[Method], float | None]
) -> float | None:
    """The most effort that stays within the budget, or the least if none does. It takes one more
    only where that spends the budget and this does not. None if no effort changes the cost.

    `cost` measures a method's runs, or gives None if it fails. They are taken to rise with the
    effort, but not evenly.
    """
    if (name := method.effort) is None:
        return None
    if name == IN_RUNS:
        with suppress(InputError):  # its other settings may fix its cost
            return float(getattr(method.changed(**{name: budget}), name))
        return None
    runs: dict[int, float] = {}

    def nearest(aim: int, low: int, high: int) -> int | None:
        """That the method accepts and can run with: it may want pairs, or two to compare."""
        for effort in sorted(range(low, high + 1), key=lambda each: abs(each - aim))[:TRIES]:
            try:
                changed = method.changed(**{name: effort})
            except InputError:
                continue
            if spent := cost(changed):
                runs[effort] = spent
                return effort
        return None

    low, high = effort_limits(type(method), name)
    below = nearest(low, low, high)
    if not (below and (trial := nearest(below, below + 1, high))) or runs[trial] <= runs[below]:
        return None
    above = None
    while trial:
        if runs[trial] > budget:
            above = other = trial
        elif runs[trial] > runs[below]:
            other, below = above or below, trial
        else:  # it stops by itself before this
            break
        if runs[below] >= (1 - NEAR) * budget:
            break
        slope = (runs[other] - runs[below]) / (other - below)
        aim = min(below + int((budget - runs[below]) / slope), GROWTH * below)
        trial = nearest(aim, below + 1, above - 1 if above else high)
    is_nearer = above and spends(runs[above], budget) and not spends(runs[below], budget)
    return above if is_nearer else below
