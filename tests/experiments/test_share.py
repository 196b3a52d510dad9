"""The share of the claimed gain, against the same thing computed plainly."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from oracle_repro.engine.cells import Cell, Place
from oracle_repro.engine.gathering import gather
from oracle_repro.engine.statistics import Estimate, errors_of, estimate
from oracle_repro.paper.rules import despite_losses, judge_gain
from oracle_repro.paper.share import share_of

WHOLE = Place("share", "all", "all", "oracle", "all")


def cell(gains, prompts="a", metric="m", model="sdxl"):
    x, errors = estimate([gains[:, None]]), errors_of(gains[:, None], np.arange(len(gains)))
    place = Place("gain", model, prompts, "oracle", metric)
    return Cell(*place, x.value, x.interval, x.n, corrected=x.interval, errors=errors)


def symmetric(seed, count=100):
    half = np.random.default_rng(seed).normal(size=count // 2)
    return np.concatenate([half, -half])


def test_it_is_a_weighted_regression_of_the_gains_on_the_claims():
    rng, claims = np.random.default_rng(0), np.array([0.1, -2.0, 30.0])
    gains = [c * 0.7 + s * rng.normal(size=80) for c, s in zip(claims, (1, 3, 200), strict=True)]
    errors = np.array([x.std() for x in gains])
    means = np.array([x.mean() for x in gains])
    (slope,), *_ = np.linalg.lstsq((claims / errors)[:, None], means / errors)
    found = share_of(list(zip(map(cell, gains), claims, strict=True)), WHOLE, 0.025)
    assert found.value == pytest.approx(slope)


@pytest.mark.parametrize("other", [{"metric": "n"}, {"model": "sd3"}])
def test_the_same_evidence_twice_is_no_more_evidence(other):
    gains = 0.5 + symmetric(0)
    twice = share_of([(cell(gains), 0.5), (cell(10 * gains, **other), 5)], WHOLE, 0.025)
    expected = stats.ttest_1samp(gains / 0.5, 0).confidence_interval()
    assert twice.interval == pytest.approx(tuple(expected))


def test_another_prompt_set_is_more_evidence():
    gains = 0.5 + symmetric(0)
    one, two = (
        share_of([(cell(gains, name), 0.5) for name in names], WHOLE, 0.025)
        for names in ("a", "ab")
    )
    assert np.ptp(two.interval) == pytest.approx(np.ptp(one.interval) / 2**0.5, rel=0.01)


def test_the_interval_allows_for_weights_that_are_themselves_measured():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(300):  # one gain is whole and the other absent, so the weights matter
        gains = [(cell(x + rng.normal(size=89), metric=str(x)), 3) for x in (3, 0)]
        low, high = share_of(gains, WHOLE, 0.025).interval
        covered += low <= 0.5 <= high
    assert covered >= 274  # three standard deviations below 95%


def test_a_method_that_changes_nothing_reaches_exactly_nothing():
    found = share_of([(cell(np.zeros(50), metric=x), 0.1) for x in "mn"], WHOLE, 0.025)
    assert (found.value, found.interval) == (0, (0, 0))


def test_a_gain_that_never_varies_weighs_as_a_usual_one():
    gains = [(cell(np.zeros(100)), 1), (cell(1 + symmetric(0), model="sd3"), 1)]
    low, high = (found := share_of(gains, WHOLE, 0.025)).interval
    assert low < found.value == pytest.approx(0.5)
    assert high > 0.55


def test_one_prompt_gives_no_interval():
    assert share_of([(cell(np.ones(1)), 2)], WHOLE, 0.025).interval is None


def test_a_gain_with_an_interval_of_its_own_keeps_it_even_where_lower_is_better():
    fid = Cell("gain", "sdxl", "coco", "oracle", "fid", -10, (-12, -9), 5000, corrected=(-13, -8))
    found = share_of([(fid, -20)], WHOLE, 0.01)
    assert (found.value, *found.interval, *found.corrected) == pytest.approx(
        (0.5, 0.45, 0.6, 0.4, 0.65)
    )


@pytest.mark.parametrize(("reach", "verdict"), [(0.1, "reproduced"), (2, "inconclusive")])
def test_lost_samples_count_at_their_worst(reach, verdict):
    gain = cell(1 + symmetric(0))
    ends = (Estimate(1 + x, tuple(np.add(gain.interval, x)), 100) for x in (-reach, reach))
    lossy = replace(gain, lost=3, extremes=tuple(ends))
    found = share_of([(lossy, 1), (cell(1 + symmetric(0), "b"), 1)], WHOLE, 0.025)
    assert [x.value for x in found.extremes] == pytest.approx([1 - reach / 2, 1 + reach / 2])
    assert despite_losses(judge_gain, found, 1, 0.5)[0] == verdict


def test_a_lost_prompt_keeps_its_place_and_adds_nothing():
    scores = np.array([[1.0, 3], [np.nan, np.nan], [5, np.nan]])
    assert errors_of(scores, np.arange(3)) == pytest.approx([-2 / 3, 0, 2 / 3])


def test_a_tables_cells_carry_each_prompts_part(small):
    result = small(limit=6, seeds=2)
    gain = next(c for c in result.cells if (c.kind, c.metric) == ("gain", "mini-clip"))
    plain, oracle = (100 * gather(arm)[0]["mini-clip"][..., 0] for arm in result.arms)
    means = (oracle - plain).mean(axis=1)
    assert np.sort(gain.errors) == pytest.approx(np.sort(means - means.mean()) / 6)
