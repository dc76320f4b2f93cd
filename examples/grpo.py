"""GRPO, for the mouse's programs: python examples/grpo.py

In each state the network writes a group of programs, and the game runs each of them. Those that did better than the
rest of their group become likelier, so no value head is needed.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

import mousehive
from mouse_jax import MouseGame, MouseState, random_player
from policy_jax import Agent, Algorithm, Learner, Results, TrainState, Turns, rollout

CONFIG = {
    "game": "mouse",
    "model": {"hidden_dim": 32, "num_layers": 1, "num_heads": 2, "num_kv_heads": 1, "ff_dim": 64},
    "reinforcement": {
        "steps": 150,
        "evaluate_every": 25,
        "lanes": 32,
        "turns": 8,
        "batch": 64,
        "optimiser": "muon",
        "learning_rate": 0.01,
        "entropy": 0.03,
        "reward": {"cheese_left": -0.1, "life": 1.0, "step": -0.02},
    },
    "evaluation_games": 0,
}


class Group(NamedTuple):
    """The programs that were tried in one state."""

    programs: Int[Array, "... group length"]
    log_probabilities: Float[Array, "... group length"]
    rewards: Float[Array, "... group"]


@dataclass(frozen=True)
class GRPO(Algorithm):
    group: int = 4

    def update(self, learner: Learner, state: TrainState, key: Key[Array, ""]) -> tuple[TrainState, dict[str, Array]]:
        state, turns = learner.collect(state, partial(self.try_programs, learner))
        rewards = turns.extras.rewards
        advantages = (rewards - rewards.mean(-1, keepdims=True)) / (rewards.std(-1, keepdims=True) + 1e-6)
        state, metrics = learner.fit(state, partial(self.loss, learner), turns, advantages, key)
        return state, metrics | {"reward": rewards.mean()}

    def try_programs(
        self, learner: Learner, agent: Agent, states: MouseState, keys: Key[Array, " envs"]
    ) -> tuple[Int[Array, "envs length"], Group]:
        """The game goes on with the first program of each group."""
        keys = jax.vmap(partial(jax.random.split, num=self.group + 1))(keys)
        dice = keys[:, -1]  # a group meets the same dice, so that luck favours none of its programs

        def try_one(keys: Key[Array, " envs"]) -> Group:
            sampled = agent.sample(states, keys)
            after = jax.vmap(learner.game.step)(states, sampled.tokens, dice)
            return Group(sampled.tokens, sampled.log_probabilities, learner.reward(states, after))

        group = jax.vmap(try_one, in_axes=1, out_axes=1)(keys[:, :-1])
        return group.programs[:, 0], group

    def loss(
        self, learner: Learner, agent: Agent, turns: Turns, advantages: Float[Array, "batch group"]
    ) -> dict[str, Array]:
        """A number for each token of each program."""
        settings, group, advantages = learner.settings, turns.extras, advantages[..., None]
        new = jax.vmap(partial(agent.score, turns.state), in_axes=1, out_axes=1)(group.programs)
        is_live = agent.is_live(group.programs)
        ratio = jnp.exp(jnp.where(is_live, new.log_probabilities - group.log_probabilities, 0))
        clipped_ratio = jnp.clip(ratio, 1 - settings.clip, 1 + settings.clip)
        gain = jnp.minimum(ratio * advantages, clipped_ratio * advantages)
        return {"loss": -gain - settings.entropy * new.entropies, "entropy": new.entropies, "counted": is_live}


def main() -> list[Results]:
    run, game = mousehive.train(CONFIG, algorithm=GRPO()), MouseGame()
    print("The mean reward of a program, as GRPO learns:", *(f"{row['reward']:.2f}" for row in run.history))
    played = [rollout(game, policy, 256, seed=1) for policy in (random_player(game), run.model.policy(game))]
    print("The mean scores of random programs and of the network:", *(round(each.mean_score) for each in played))
    return played


if __name__ == "__main__":
    main()
