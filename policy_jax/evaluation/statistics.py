"""95% intervals for a mean over games or over runs, and for the difference between two players of the same games."""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Real

Interval: TypeAlias = tuple[float, float]
Z_95 = 1.959964
FEWEST_GAMES = 30  # for a mean's interval: fewer too often miss the rare games that move it most
BISECTIONS = 50  # to about the precision of a float
# What training's metrics can be, by the ends of their names.
SHARES, NEVER_NEGATIVE = ("win_rate", "accuracy"), ("entropy", "error", "divergence", "validation_loss")


class Difference(NamedTuple):
    """The mean over games of the first player's result minus the second's, and in how many games they differ."""

    mean: float
    interval: Interval
    games_that_differ: int


def wilson_interval(successes: int, trials: int) -> Interval:
    centre = successes + Z_95**2 / 2
    spread = Z_95 * math.sqrt(successes * (trials - successes) / trials + Z_95**2 / 4)
    return max(0, (centre - spread) / (trials + Z_95**2)), min(1, (centre + spread) / (trials + Z_95**2))


def mean_interval(values: Real[np.ndarray, " games"]) -> Interval | None:
    """The normal interval, with two imagined games at each extreme, as Agresti and Coull add to a proportion.

    Those keep it honest where one result is rare. Too few games, or games that are all alike, tell nothing of the
    spread, and have no interval.
    """
    lowest, highest = float(values.min()), float(values.max())
    if len(values) < FEWEST_GAMES or lowest == highest:
        return None
    padded = np.append(values, [lowest, lowest, highest, highest])
    mean, margin = float(padded.mean()), Z_95 * float(padded.std(ddof=1)) / math.sqrt(len(padded))
    return max(mean - margin, lowest), min(mean + margin, highest)


def _student(mean: float, variance: float, count: int) -> Interval:
    from scipy.special import stdtrit  # slow to import, and a single training run does not need it

    margin = float(stdtrit(count - 1, 0.975)) * math.sqrt(variance / count)
    return mean - margin, mean + margin


def interval_over_runs(values: Real[np.ndarray, " runs"], metric: str) -> Interval | None:
    """Student's interval for a metric of training, cut to what that metric can be. A single run has none."""
    if len(values) < 2:
        return None
    low, high = _student(float(values.mean()), float(values.var(ddof=1)), len(values))
    if metric.endswith(SHARES + NEVER_NEGATIVE):
        low = max(low, 0.0)
    if metric.endswith(SHARES):
        high = min(high, 1.0)
    return low, high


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
    """Student's paired interval, widened for differences too rare to have been met.

    The variance counts two imagined games, one each way, that differ by the whole range of the scores. That is
    negligible where many games differ. Where none do, it gives about 3 x range / games, as the rule of three would.
    """
    scores = np.stack([first, second]).astype(np.float64)
    differences = scores[0] - scores[1]
    games, mean = len(differences), float(differences.mean())
    widest = float(np.ptp(scores)) or 1.0
    variance = float(differences.var(ddof=1)) + 2 * widest**2 / games
    return Difference(mean, _student(mean, variance, games), int(np.count_nonzero(differences)))
