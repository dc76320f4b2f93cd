"""95% intervals for a mean over runs, and for the difference between two players of the same games."""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Real

from policy_jax.evaluation.results import Z_95

Interval: TypeAlias = tuple[float, float]
BISECTIONS = 50  # to about the precision of a float


class Difference(NamedTuple):
    """The mean over games of the first player's result minus the second's, and in how many games they differ."""

    mean: float
    interval: Interval
    games_that_differ: int


def _student(mean: float, variance: float, count: int) -> Interval:
    from scipy.special import stdtrit  # slow to import, and a single training run does not need it

    margin = float(stdtrit(count - 1, 0.975)) * math.sqrt(variance / count)
    return mean - margin, mean + margin


def student_interval(values: Real[np.ndarray, " samples"]) -> Interval:
    return _student(float(values.mean()), float(values.var(ddof=1)), len(values))


def tango_interval(gained: int, lost: int, games: int) -> Interval:
    """For a difference of paired proportions, from the games that only the first won and that only the second did.

    Tango's score interval (Statistics in Medicine, 1998) holds every difference that a score test would not reject.
    Unlike the normal interval, it keeps its width when few games differ, or none.
    """

    def is_rejected(difference: float) -> bool:
        # The likeliest chance of a lost game, given this difference, is a quadratic's root.
        linear = (2 * games - gained + lost) * difference - gained - lost
        constant = -lost * difference * (1 - difference)
        chance = (math.sqrt(max(linear**2 - 8 * games * constant, 0)) - linear) / (4 * games)
        variance = games * (2 * chance + difference * (1 - difference))
        return (gained - lost - games * difference) ** 2 > Z_95**2 * variance

    def limit(end: float) -> float:
        """Bisects between the observed difference and one end of the possible ones."""
        inside, outside = (gained - lost) / games, end
        for _ in range(BISECTIONS):
            middle = (inside + outside) / 2
            if is_rejected(middle):
                outside = middle
            else:
                inside = middle
        return outside

    return limit(-1.0), limit(1.0)


def paired_wins(first: Bool[np.ndarray, " games"], second: Bool[np.ndarray, " games"]) -> Difference:
    gained = int(np.sum(first > second))
    lost = int(np.sum(first < second))
    return Difference((gained - lost) / len(first), tango_interval(gained, lost, len(first)), gained + lost)


def paired_scores(first: Real[np.ndarray, " games"], second: Real[np.ndarray, " games"]) -> Difference:
    """Student's paired interval for whole-number scores, widened for differences too rare to have been met.

    The variance counts two imagined games, one each way, that differ by the whole range of the scores. That is
    negligible where many games differ. Where none do, it gives about 3 x range / games, as the rule of three would.
    """
    scores = np.stack([first, second]).astype(np.float64)
    differences = scores[0] - scores[1]
    games, mean = len(differences), float(differences.mean())
    widest = max(float(np.ptp(scores)), 1)
    variance = float(differences.var(ddof=1)) + 2 * widest**2 / games
    return Difference(mean, _student(mean, variance, games), int(np.count_nonzero(differences)))
