"""PPO's clipped loss (Schulman et al. 2017) and GAE, a token at a time."""

import math


def loss(old_log_p, new_log_p, entropy, value, target, advantage, clip, value_weight, exploration):
    """One token's loss, and its derivatives by `new_log_p` and by `value`."""
    ratio = math.exp(new_log_p - old_log_p)
    if advantage > 0 and ratio > 1 + clip:
        gain, slope = (1 + clip) * advantage, 0.0
    elif advantage < 0 and ratio < 1 - clip:
        gain, slope = (1 - clip) * advantage, 0.0
    else:
        gain, slope = ratio * advantage, ratio * advantage
    total = -gain + value_weight * (value - target) ** 2 - exploration * entropy
    return total, -slope, 2 * value_weight * (value - target)


def advantages(turns, last_value, trace):
    """`turns` holds (the values of a turn's tokens, its reward, its discount). Returns a list for each turn."""
    result, later_value, later_advantage = [], last_value, 0.0
    for values, reward, discount in reversed(turns):
        result.insert(0, [])
        for value in reversed(values):
            later_advantage = reward + discount * (later_value + trace * later_advantage) - value
            later_value = value
            result[0].insert(0, later_advantage)
            reward, discount = 0.0, 1.0  # nothing happens between the tokens of one turn
    return result
