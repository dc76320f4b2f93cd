"""Double DQN with a replay buffer, for the duel: python examples/dqn.py

The buffer and the target network are the algorithm's own state, so they are saved and resumed with the run.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, Key, PyTree

import mousehive
import policy_jax
from battle_jax import BattleState
from policy_jax import Agent, Algorithm, Learner, TrainState, Turns

CONFIG = {
    "game": "battle",
    "model": {"type": "mlp"},
    "reinforcement": {"steps": 200, "lanes": 128, "turns": 8, "batch": 256, "epochs": 2, "learning_rate": 0.003},
    "evaluation_games": 0,
}
# A trained network is played by sampling from its logits. As this many times the advantages, they are close to greedy.
SHARPNESS = 20


class Own(NamedTuple):
    target: PyTree
    buffer: Turns  # each env's latest turns, the newest last


def q_values(agent: Agent, states: BattleState) -> Float[Array, "batch actions"]:
    """A duelling network: the value head gives the state's value, and the logits each action's advantage."""
    logits, values, legal = agent.predict(states)
    advantages = (logits - logits.mean(-1, keepdims=True))[:, 0] / SHARPNESS
    return jnp.where(legal[:, 0], values + advantages, -jnp.inf)


@dataclass(frozen=True)
class DQN(Algorithm):
    epsilon: float = 0.15
    target_rate: float = 0.3
    steps_kept: int = 16

    def act(self, agent: Agent, states: BattleState, keys: Key[Array, " envs"]) -> tuple[Int[Array, "envs 1"], None]:
        def choose(q: Float[Array, " actions"], key: Key[Array, ""]) -> Int[Array, ""]:
            whether_key, which_key = jax.random.split(key)
            any_legal = jax.random.categorical(which_key, jnp.where(q > -jnp.inf, 0.0, -jnp.inf))
            return jnp.where(jax.random.bernoulli(whether_key, self.epsilon), any_legal, q.argmax())

        return jax.vmap(choose)(q_values(agent, states), keys)[:, None], None

    def init(self, learner: Learner, state: TrainState) -> Own:
        """The buffer begins full of copies of some first turns."""
        _, turns = learner.collect(state, self.act)
        return Own(state.params, jax.tree.map(lambda rows: rows.repeat(self.steps_kept, 1), turns))

    def update(self, learner: Learner, state: TrainState, key: Key[Array, ""]) -> tuple[TrainState, dict[str, Array]]:
        state, turns = learner.collect(state, self.act)
        count, (target, buffer) = learner.settings.turns, state.own
        buffer = jax.tree.map(lambda old, new: jnp.concatenate([old[:, count:], new], 1), buffer, turns)

        sample_key, fit_key = jax.random.split(key)
        columns = jax.random.choice(sample_key, self.steps_kept * count, (count,), replace=False)
        replayed = jax.tree.map(lambda rows: rows[:, columns], buffer)
        state, metrics = learner.fit(state, partial(self.loss, learner, target), replayed, None, fit_key)
        target = optax.incremental_update(state.params, target, self.target_rate)
        return state._replace(own=Own(target, buffer)), metrics

    def loss(self, learner: Learner, target: PyTree, agent: Agent, turns: Turns, _: None) -> dict[str, Array]:
        """The network picks the next action, and the target network says what it is worth."""
        rows, later = jnp.arange(len(turns.actions)), agent.after(turns.state)
        next_actions = q_values(later, turns.next_state).argmax(1)
        next_q = q_values(later.with_params(target), turns.next_state)[rows, next_actions]
        wanted = turns.rewards + learner.settings.discount * jnp.where(turns.next_state.terminated, 0, next_q)
        q = q_values(agent, turns.state)[rows, turns.actions[:, 0]]
        return {"loss": (q - jax.lax.stop_gradient(wanted)) ** 2, "q": q}


def main() -> float:
    run = mousehive.train(CONFIG, algorithm=DQN())
    win_rate = policy_jax.rollout(run.game, run.policy, games=4096).win_rate
    print(f"DQN wins {win_rate:.1%} of duels")
    return win_rate


if __name__ == "__main__":
    main()
