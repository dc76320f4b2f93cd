"""PPO in one file, on nothing but a game's `init`, `step` and `observe`: python examples/ppo.py"""

from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, Key, PyTree

from battle_jax import BattleGame, BattleState

ENVS, TURNS, UPDATES = 256, 16, 100
EPOCHS, MINIBATCHES = 2, 8
GAMMA, LAMBDA, CLIP = 0.99, 0.9, 0.2
VALUE_WEIGHT, ENTROPY_WEIGHT = 0.5, 0.01


class ActorCritic(nn.Module):
    actions: int

    @nn.compact
    def __call__(self, observations: Float[Array, "envs 7"]) -> tuple[Float[Array, "envs 3"], Float[Array, " envs"]]:
        hidden = nn.relu(nn.Dense(32)(4 * observations - 2))
        hidden = nn.relu(nn.Dense(32)(hidden))
        logits = nn.Dense(self.actions, kernel_init=nn.initializers.zeros)(hidden)
        return logits, nn.Dense(1)(hidden)[:, 0]


class Transition(NamedTuple):
    observation: Float[Array, "... 7"]
    action: Int[Array, "..."]
    log_probability: Float[Array, "..."]
    value: Float[Array, "..."]
    reward: Float[Array, "..."]
    terminated: Bool[Array, "..."]


game = BattleGame()
init, step, observe = jax.vmap(game.init), jax.vmap(game.step), jax.vmap(game.observe)
network = ActorCritic(game.grammar.vocabulary)
schedule = optax.linear_schedule(3e-3, 0, UPDATES * EPOCHS * MINIBATCHES)
optimiser = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(schedule))


def log_probability(logits: Float[Array, "envs 3"], actions: Int[Array, " envs"]) -> Float[Array, " envs"]:
    return -optax.softmax_cross_entropy_with_integer_labels(logits, actions)


def play_turn(params: PyTree, states: BattleState, key: Key[Array, ""]) -> tuple[BattleState, Transition]:
    """One turn in every env. An env whose game ends starts a new one."""
    action_key, step_key, reset_key = jax.random.split(key, 3)
    observations = observe(states)
    logits, values = network.apply(params, observations)
    actions = jax.random.categorical(action_key, logits)
    after = step(states, actions[:, None], jax.random.split(step_key, ENVS))
    fresh = init(jax.random.split(reset_key, ENVS))
    states = jax.tree.map(partial(jnp.where, after.terminated), fresh, after)
    return states, Transition(
        observations, actions, log_probability(logits, actions), values, after.reward, after.terminated
    )


def estimate_advantages(trajectory: Transition, last_value: Float[Array, " envs"]) -> Float[Array, "turns envs"]:
    def turn_back(later: tuple[Array, Array], now: Transition) -> tuple[tuple[Array, Array], Array]:
        next_value, next_advantage = later
        discount = jnp.where(now.terminated, 0, GAMMA)
        error = now.reward + discount * next_value - now.value
        advantage = error + discount * LAMBDA * next_advantage
        return (now.value, advantage), advantage

    return jax.lax.scan(turn_back, (last_value, jnp.zeros_like(last_value)), trajectory, reverse=True)[1]


def loss(params: PyTree, old: Transition, advantages: Float[Array, " batch"]) -> Float[Array, ""]:
    logits, values = network.apply(params, old.observation)
    ratio = jnp.exp(log_probability(logits, old.action) - old.log_probability)
    scaled = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    gain = jnp.minimum(ratio * scaled, ratio.clip(1 - CLIP, 1 + CLIP) * scaled)
    value_error = (values - (old.value + advantages)) ** 2
    entropy = -(nn.softmax(logits) * nn.log_softmax(logits)).sum(-1)
    return (VALUE_WEIGHT * value_error - gain - ENTROPY_WEIGHT * entropy).mean()


@jax.jit
def update(learner: PyTree, states: BattleState, key: Key[Array, ""]) -> tuple[PyTree, BattleState, Float[Array, ""]]:
    """Plays some turns and learns from them. Also returns the share of the games that ended in them that were won."""
    play_key, shuffle_key = jax.random.split(key)
    params, _ = learner
    states, trajectory = jax.lax.scan(partial(play_turn, params), states, jax.random.split(play_key, TURNS))
    _, last_value = network.apply(params, observe(states))
    advantages = estimate_advantages(trajectory, last_value)

    def learn(learner: PyTree, rows: Int[Array, " batch"]) -> tuple[PyTree, None]:
        params, optimiser_state = learner
        batch = jax.tree.map(lambda leaf: leaf[rows // ENVS, rows % ENVS], (trajectory, advantages))
        changes, optimiser_state = optimiser.update(jax.grad(loss)(params, *batch), optimiser_state)
        return (optax.apply_updates(params, changes), optimiser_state), None

    orders = jax.vmap(lambda key: jax.random.permutation(key, TURNS * ENVS))(jax.random.split(shuffle_key, EPOCHS))
    learner, _ = jax.lax.scan(learn, learner, orders.reshape(EPOCHS * MINIBATCHES, -1))
    return learner, states, (trajectory.reward > 0).sum() / trajectory.terminated.sum()


def main(seed: int = 0) -> float:
    network_key, start_key, training_key = jax.random.split(jax.random.key(seed), 3)
    states = jax.jit(init)(jax.random.split(start_key, ENVS))
    params = jax.jit(network.init)(network_key, jax.jit(observe)(states))
    learner = params, optimiser.init(params)

    win_rates = []
    for number in range(UPDATES):
        learner, states, win_rate = update(learner, states, jax.random.fold_in(training_key, number))
        win_rates.append(float(win_rate))
        if number % 25 == 0:
            print(f"update {number:3}: wins {win_rates[-1]:.1%}")

    final = sum(win_rates[-10:]) / 10
    print(f"In its last ten updates it wins {final:.1%}")
    assert final > 0.95, "random play wins about 15%"
    return final


if __name__ == "__main__":
    main()
