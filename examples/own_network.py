"""Trains a Flax module of your own to win duels: python examples/own_network.py"""

import flax.linen as nn
from jaxtyping import Array, Float, Int

import mousehive
import policy_jax


class Mine(nn.Module):
    width: int = 64

    @nn.compact
    def __call__(self, observations: Float[Array, "batch 7"], tokens: Int[Array, "batch 1"]) -> tuple[Array, Array]:
        x = observations[:, None]  # a duel's action is one token, so there is one position, and `tokens` goes unread
        x = nn.relu(nn.Dense(self.width)(x))
        x = nn.relu(nn.Dense(self.width)(x))
        logits, values = nn.Dense(3)(x), nn.Dense(1)(x)
        return logits, values[..., 0]


def main() -> float:
    # A little of the `battle` config's PPO is enough, without its imitation stage.
    run = mousehive.train(
        "battle",
        network=Mine(),
        seed=0,
        supervised=None,
        reinforcement={"steps": 60, "lanes": 512, "batch": 1024},
        evaluation_games=0,
    )
    win_rate = policy_jax.rollout(run.game, run.policy, games=4096).win_rate
    print(f"Mine wins {win_rate:.1%} of duels")
    assert win_rate >= 0.95
    return win_rate


if __name__ == "__main__":
    main()
