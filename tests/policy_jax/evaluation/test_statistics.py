"""The intervals, against SciPy, a likelihood maximised by brute force, and their exact coverage."""

import numpy as np
import pytest
from scipy import special, stats

from policy_jax.evaluation.statistics import paired_scores, paired_wins, student_interval, tango_interval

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
    assert student_interval(first[:4]) == pytest.approx(stats.ttest_1samp(first[:4], 0).confidence_interval())
