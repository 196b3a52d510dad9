"""The intervals cover what they claim to cover."""

import numpy as np
import pytest
from scipy import stats

from oracle_repro.experiments import statistics
from oracle_repro.experiments.statistics import estimate


def test_overall_weighs_categories_equally():
    overall = estimate([np.full((2, 4), 100.0), np.array([[0.0], [0], [0], [100]])])
    assert (overall.value, overall.n) == (62.5, 12)


def test_on_normal_data_the_interval_is_students():
    scores = np.random.default_rng(0).normal(size=(15, 1))
    expected = stats.ttest_1samp(scores[:, 0], 0).confidence_interval()
    assert estimate([scores]).interval == pytest.approx(tuple(expected), abs=0.03)


def test_copies_of_a_seed_do_not_narrow_the_interval():
    scores = np.random.default_rng(0).normal(size=(20, 1))
    assert estimate([scores.repeat(50, axis=1)]).interval == pytest.approx(
        estimate([scores]).interval
    )


def test_agreement_is_not_certainty():
    exact = stats.binomtest(60, 60).proportion_ci()
    interval = estimate([np.full((15, 4), 100.0)], (0, 100)).interval
    assert interval == pytest.approx((100 * exact.low, 100))


def test_a_few_prompts_get_the_binomial_interval_or_none():
    scores, exact = np.array([[0.0], [100], [100]]), stats.binomtest(2, 3).proportion_ci()
    assert estimate([scores], (0, 100)).interval == pytest.approx(100 * np.array(exact))
    assert estimate([scores]).interval is None


@pytest.mark.parametrize(("categories", "prompts"), [(1, 1), (1, 3), (1, 10), (6, 2), (6, 3)])
def test_small_runs_are_covered_too(monkeypatch, categories, prompts):
    monkeypatch.setattr(statistics, "RESAMPLES", 1000)
    rng = np.random.default_rng(0)
    runs = 1.0 * (rng.random((300, categories, prompts, 4)) < 0.8)
    intervals = [estimate(list(run), (0, 1)).interval for run in runs]
    assert sum(low <= 0.8 <= high for low, high in intervals) >= 274  # as below, for 300


@pytest.mark.parametrize(("categories", "effect"), [(1, 0.0), (6, 0.0), (6, 0.1)])
def test_gains_are_covered_95_times_in_100(monkeypatch, categories, effect):
    monkeypatch.setattr(statistics, "RESAMPLES", 1000)
    rng, covered = np.random.default_rng(0), 0
    for _ in range(500):
        # Each prompt has its own effect, which all its seeds share.
        lean = effect + rng.uniform(-0.1, 0.1, (categories, 20, 1))
        size = (categories, 20, 4)
        gains = 1.0 * (rng.random(size) < 0.2 + lean) - (rng.random(size) < 0.2)
        low, high = estimate(list(gains), (-1, 1)).interval
        covered += low <= effect <= high
    assert 460 <= covered <= 490  # three standard deviations of Binomial(500, 0.95)
