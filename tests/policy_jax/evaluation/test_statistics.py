"""The intervals, against SciPy, a likelihood maximised by brute force, and their exact coverage."""

import numpy as np
import pytest
from scipy import special, stats

from policy_jax.evaluation.statistics import (
    interval_over_runs,
    mean_interval,
    paired_scores,
    paired_wins,
    tango_interval,
    wilson_interval,
)

pytestmark = pytest.mark.quick


def score_statistic(gained, lost, games, difference):
    chances = np.linspace(max(0, -difference), (1 - difference) / 2, 200_001)  # of a lost game
    cells = np.clip([chances + difference, chances, 1 - 2 * chances - difference], 0, 1)
    counts = np.array([gained, lost, games - gained - lost])[:, None]
    first, second, _ = cells[:, special.xlogy(counts, cells).sum(0).argmax()]
    return (gained - lost - games * difference) / np.sqrt(games * (first + second - difference**2))


@pytest.mark.parametrize("counts", [(86, 150, 1600), (0, 0, 50), (1, 0, 200), (0, 7, 30), (5, 5, 10), (1, 0, 2)])
def test_a_win_intervals_ends_are_where_the_score_test_rejects(counts):
    low, high = tango_interval(*counts)
    assert [score_statistic(*counts, end) for end in (low, high)] == pytest.approx([1.96, -1.96], abs=0.002)


def test_a_clean_sweep_has_an_interval_too():
    low, high = paired_wins(np.ones(20, bool), np.zeros(20, bool)).interval
    assert high == 1 and score_statistic(20, 0, 20, low) == pytest.approx(1.96, abs=0.002)
    assert tango_interval(0, 20, 20) == pytest.approx((-1, -low))


@pytest.mark.parametrize(("gain", "loss"), [(0.002, 0), (0.005, 0.001), (0.02, 0), (0.03, 0.02)])
def test_intervals_cover_the_truth_when_few_games_differ(gain, loss):
    games, covered = 500, np.zeros(2)
    for gained, lost in np.ndindex(35, 25):
        chance = stats.binom.pmf(gained, games, gain) * stats.binom.pmf(lost, games - gained, loss / (1 - gain))
        first, second = np.arange(games) < gained, np.arange(games) >= games - lost
        for index, paired in enumerate([paired_wins, paired_scores]):
            low, high = paired(first, second).interval
            covered[index] += chance * (low <= gain - loss <= high)
    assert covered.min() > 0.94  # the normal interval covers the first case 63% of the time


def test_score_intervals_are_students():
    generator = np.random.default_rng(0)
    second = generator.integers(-100, 100, 8192)
    first = second + generator.integers(-50, 60, 8192)
    expected = stats.ttest_rel(first, second).confidence_interval()
    assert paired_scores(first, second).interval == pytest.approx(expected, abs=0.02)
    expected = stats.ttest_1samp(first[:4], 0).confidence_interval()
    assert interval_over_runs(first[:4], "mean_score") == pytest.approx(expected)


def test_a_win_rates_interval_is_wilsons():
    assert wilson_interval(30, 100) == pytest.approx((0.2189, 0.3958), abs=1e-4)


@pytest.mark.parametrize("games", [30, 100, 1000])
@pytest.mark.parametrize("loss", [0.003, 0.03, 0.1, 0.5])
def test_a_means_interval_covers_the_truth_when_one_result_is_rare(games, loss):
    covered = given = 0
    for lost in range(games + 1):
        interval = mean_interval(np.where(np.arange(games) < lost, -1, 1))
        if interval:
            assert -1 <= interval[0] < 1 - 2 * lost / games < interval[1] <= 1
            chance = stats.binom.pmf(lost, games, loss)
            given += chance
            covered += chance * (interval[0] <= 1 - 2 * loss <= interval[1])
    assert given - covered < 0.06  # the normal interval is wrong in up to 91% of rollouts


def test_a_mean_has_no_interval_from_few_games_or_equal_ones():
    assert mean_interval(np.arange(29)) is mean_interval(np.full(1000, 0.1, np.float32)) is None


def test_intervals_scale_with_fractional_scores():
    first, second = np.random.default_rng(0).integers(0, 9, (2, 50))
    assert mean_interval(first / 100) == pytest.approx(np.divide(mean_interval(first), 100))
    small, large = paired_scores(first / 100, second / 100), paired_scores(first, second)
    assert small.interval == pytest.approx(np.divide(large.interval, 100))


def test_an_interval_over_runs_stays_within_what_the_figure_can_be():
    values = np.array([0.05, 0.9])
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert low < 0 and high > 1 and interval_over_runs(values, "loss") == pytest.approx((low, high))
    assert interval_over_runs(values, "win_rate") == interval_over_runs(values, "validation_accuracy") == (0, 1)
    assert interval_over_runs(values, "entropy") == pytest.approx((0, high))
    assert interval_over_runs(values[:1], "win_rate") is None
