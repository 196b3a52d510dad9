"""The intervals cover what they claim to cover."""

import numpy as np
import pytest
from scipy import stats

from oracle_repro.engine.gathering import gather
from oracle_repro.engine.statistics import (
    FEWEST_PROMPTS,
    Stratum,
    estimate,
    jackknife,
    leave_out,
    time_ratio,
)
from oracle_repro.metrics.frechet import Gaussian, frechet_distance
from oracle_repro.metrics.vendi import vendi
from oracle_repro.paper.simulation.coverage import CASES


def test_overall_weighs_categories_equally():
    overall = estimate([np.full((2, 4), 100.0), np.array([[0.0], [0], [0], [100]])])
    assert (overall.value, overall.n) == (62.5, 12)


def test_on_normal_data_the_interval_is_students():
    half = np.random.default_rng(0).normal(size=(8, 1))
    expected = stats.ttest_1samp((scores := np.concatenate([half, -half]))[:, 0], 0)
    assert estimate([scores]).interval == pytest.approx(tuple(expected.confidence_interval()))


def test_a_long_tail_lengthens_its_own_side():
    scores = np.random.default_rng(0).exponential(size=(50, 1))
    students = stats.ttest_1samp(scores[:, 0], 0).confidence_interval()
    term = stats.skew(scores[:, 0], bias=False) * (2 * stats.t.ppf(0.975, 49) ** 2 + 1) / 6
    high = students.high + term * scores.std(ddof=1) / 50
    assert estimate([scores]).interval == pytest.approx((students.low, high))
    assert estimate([-scores]).interval == pytest.approx((-high, -students.low))


def test_categories_have_welchs_degrees_of_freedom():
    a, b = np.linspace(-1, 1, 10)[:, None], np.linspace(-9, 9, 13)[:, None]
    welch = stats.ttest_ind(a[:, 0], -b[:, 0], equal_var=False).confidence_interval()
    assert estimate([a, b]).interval == pytest.approx(np.array(welch) / 2)


def test_copies_of_a_prompt_count_as_its_seeds():
    scores = np.random.default_rng(0).normal(size=(6, 10))
    copies = estimate([Stratum.of(scores.T.reshape(-1, 1), np.tile(np.arange(6), 10))])
    assert (copies.interval, copies.prompts) == (pytest.approx(estimate([scores]).interval), 6)


def test_a_table_takes_copies_for_one_prompt(small, tmp_path):
    (path := tmp_path / "p.txt").write_text("a red circle\ntwo rings\na cross\n" * 4)
    result = small(prompts=[str(path)], limit=None, batch_size=12)
    assert {
        (cell.n, cell.distinct_prompts) for cell in result.cells if cell.metric == "mini-vendi"
    } == {(12, 3)}
    level = next(cell for cell in result.cells if cell.metric == "mini-clip")
    scores = 100 * gather(result.arms[0])[0]["mini-clip"].reshape(4, 3).T
    assert level.interval == pytest.approx(estimate([scores]).interval)


@pytest.mark.parametrize(
    "sizes", [(1, 20, 20, 20), (2, 44), (5, 200), (9, 9, 9, 9, 9), (11, 200), (15, 60)]
)
def test_unequal_categories_are_covered(sizes):
    rng, chances = np.random.default_rng(0), [0.243, 0.653, 0.104]
    runs = ([rng.choice([-1.0, 0, 1], (n, 1), p=chances) for n in sizes] for _ in range(1000))
    found = [estimate(run, (-1, 1)) for run in runs]
    assert not found[0].too_few
    assert sum(x.interval[0] <= -0.139 <= x.interval[1] for x in found) >= 930


def test_a_small_category_widens_an_interval_and_leaves_a_clear_gain_clear():
    rng = np.random.default_rng(0)
    large = [1.0 * (rng.random((20, 8)) < 0.11) for _ in range(5)]
    few, many = (estimate([*large, np.zeros((n, 8))], (-1, 1)) for n in (3, 20))
    assert not few.too_few
    assert 0 < few.interval[0] < many.interval[0]


def test_the_seeds_share_of_the_variance():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(2000, 1)) + 2 * rng.normal(size=(2000, 4))
    assert estimate([scores]).seed_share == pytest.approx(0.5, abs=0.04)
    assert estimate([scores[:, :1]]).seed_share is None


@pytest.mark.parametrize("name", CASES)
def test_hard_scores_are_covered_once_there_are_enough_prompts(name):
    covered = CASES[name].coverage(np.random.default_rng(0), FEWEST_PROMPTS, 1000)
    assert covered > 0.92 - 0.017  # two standard deviations of so many runs


def test_copies_of_a_seed_do_not_narrow_the_interval():
    scores = np.random.default_rng(0).normal(size=(20, 1))
    assert estimate([scores.repeat(50, axis=1)]).interval == pytest.approx(
        estimate([scores]).interval
    )


def test_agreement_is_not_certainty():
    exact = stats.binomtest(15, 15).proportion_ci()
    interval = estimate([np.full((15, 4), 100.0)], (0, 100)).interval
    assert interval == pytest.approx((100 * exact.low, 100))


def test_a_few_prompts_get_the_binomial_interval_or_students():
    scores, exact = np.array([[0.0], [100], [100]]), stats.binomtest(2, 3).proportion_ci()
    assert estimate([scores], (0, 100)).interval == pytest.approx(100 * np.array(exact))
    students = stats.ttest_1samp(scores[:, 0], 0).confidence_interval()
    assert estimate([scores]).interval[1] == pytest.approx(students.high)
    assert estimate([scores[:1]]).interval is None


@pytest.mark.parametrize(("categories", "prompts"), [(1, 1), (1, 3), (1, 10), (6, 2), (6, 3)])
def test_small_runs_are_covered_too(categories, prompts):
    rng = np.random.default_rng(0)
    runs = 1.0 * (rng.random((300, categories, prompts, 4)) < 0.8)
    intervals = [estimate(list(run), (0, 1)).interval for run in runs]
    assert sum(low <= 0.8 <= high for low, high in intervals) >= 274  # as below, for 300


@pytest.mark.parametrize(("categories", "effect"), [(1, 0.0), (6, 0.0), (6, 0.1)])
def test_gains_are_covered_95_times_in_100(categories, effect):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(500):
        # Each prompt has its own effect, which all its seeds share.
        lean = effect + rng.uniform(-0.1, 0.1, (categories, 20, 1))
        size = (categories, 20, 4)
        gains = 1.0 * (rng.random(size) < 0.2 + lean) - (rng.random(size) < 0.2)
        low, high = estimate(list(gains), (-1, 1)).interval
        covered += low <= effect <= high
    assert 460 <= covered <= 490  # three standard deviations of Binomial(500, 0.95)


def test_with_no_effect_false_gains_and_losses_each_stay_at_one_in_forty():
    rng = np.random.default_rng(0)
    noise = rng.standard_t(5, (1000, 89, 2)) + rng.normal(size=(1000, 89, 1))
    low, high = np.array([estimate([gains]).interval for gains in noise]).T
    for false in (sum(low > 0), sum(high < 0)):
        assert 10 <= false <= 40  # three standard deviations of Binomial(1000, 0.025)


def test_the_jackknife_of_a_mean_is_students_interval():
    scores = np.random.default_rng(0).normal(size=(15, 1, 1))
    expected = stats.ttest_1samp(scores.ravel(), 0).confidence_interval()
    assert jackknife(leave_out(np.mean, scores), 15, 15).interval == pytest.approx(tuple(expected))
    assert jackknife(leave_out(np.mean, scores[:2]), 2, 2).interval is None


@pytest.mark.parametrize("name", ["vendi", "frechet"])
def test_a_metric_of_the_set_is_covered_at_its_own_size_and_shows_a_true_change(name):
    rng, spread = np.random.default_rng(0), np.geomspace(2, 0.2, 8)
    reference = Gaussian.fit(0.5 + rng.normal(size=(500, 8)))
    statistic = vendi if name == "vendi" else lambda x: frechet_distance(Gaussian.fit(x), reference)
    runs = [leave_out(statistic, spread * rng.normal(size=(65, 1, 8))) for _ in range(100)]
    truth = np.mean([run[0] for run in runs])
    for values, target in [(runs, truth), (np.diff(runs, axis=0), 0)]:
        intervals = [jackknife(each, 65, 65).interval for each in values]
        assert sum(low <= target <= high for low, high in intervals) >= 88
    shifted = leave_out(statistic, 3 + spread * rng.normal(size=(65, 1, 8)))
    assert np.prod(jackknife(shifted - runs[0], 65, 65).interval) > 0


def test_a_ratio_of_times_is_a_geometric_mean():
    seconds = np.random.default_rng(0).uniform(1, 2, (2, 20, 1))
    ratio = time_ratio(Stratum.of(np.log(9 * seconds[0] / seconds[1])))
    assert ratio.interval[0] < 9 < ratio.interval[1]
    assert ratio.value == pytest.approx(9 * stats.gmean(seconds[0] / seconds[1])[0])
