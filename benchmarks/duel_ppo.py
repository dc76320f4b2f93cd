"""Time for PPO to reach 95% in the duel from random weights: ours against Rejax's, on one game and one network.

Each side's settings are the best of the same search, on other seeds and games than those here: four shapes of batch,
each with the same 24 random draws of learning rate, entropy, lambda, clip and discount.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np
import rejax
from jaxtyping import Array, Float, Int, Key, PyTree

from battle_jax import BattleGame, BattleState
from battle_jax.policies import random_player
from benchmarks.timing import Figures
from policy_jax import devices, rollout
from policy_jax.evaluation.rollouts import sample_turns
from policy_jax.interop.gymnax import GymnaxEnv
from policy_jax.nn import new_model
from policy_jax.training.settings import ReinforcementSettings, TrainingSettings
from policy_jax.training.stages import reinforcement_stage

GAME, WIDTHS, TARGET = BattleGame(), (64, 32), 0.95
SAMPLES_PER_CHECK, MOST_SAMPLES, JUDGED_GAMES, SEEDS = 1024, 65_536, 1024, 24

OURS = {"lanes": 32, "turns": 8, "batch": 64, "epochs": 1}
OURS |= {"learning_rate": 0.026, "entropy": 0.096, "trace": 0.95, "clip": 0.2, "discount": 0.95}
REJAX_BATCHES = {"num_envs": 32, "num_steps": 8, "num_minibatches": 4, "num_epochs": 1}
REJAX = {"learning_rate": 0.015, "ent_coef": 0.024, "gae_lambda": 0.95, "clip_eps": 0.2, "gamma": 0.99}
# Rejax can also put running normalisation of the observations in front of its network.
REJAX_NORMALISING = {"learning_rate": 0.0074, "ent_coef": 0.034, "gae_lambda": 0.95, "clip_eps": 0.2, "gamma": 0.95}
REJAX_NORMALISING |= {"normalize_observations": True}


class TwoTowers(nn.Module):
    """Rejax's actor and critic, which share no layer."""

    mean: tuple[float, ...] = (0,)
    spread: tuple[float, ...] = (1,)

    @nn.compact
    def __call__(self, observations: Float[Array, "batch 7"], tokens: Any = None) -> tuple[Array, Array]:
        scaled = (observations - np.float32(self.mean)) / np.float32(self.spread)

        def tower(outputs: int) -> Array:
            x = scaled
            for width in WIDTHS:
                x = nn.relu(nn.Dense(width)(x))
            return nn.Dense(outputs)(x)

        return tower(3)[:, None], tower(1)


class Side(NamedTuple):
    """A trainer's compiled programs, without its logging and evaluation.

    Attributes:
        begin: from seeds, their training state.
        advance: `(state, seeds, checks done)` gives the state after `SAMPLES_PER_CHECK` more samples for each seed.
        weights: from the state, each seed's argument for `logits`.
        logits: `(weights, observations) -> [batch, 3]`.
    """

    begin: Callable[[list[int]], PyTree]
    advance: Callable[[PyTree, list[int], int], PyTree]
    weights: Callable[[PyTree], list[PyTree]]
    logits: Callable[[PyTree, Array], Array]


def _normalising_towers() -> TwoTowers:
    """By the mean and spread of 256 observations from random play."""
    seen = np.asarray(jax.vmap(GAME.observe)(sample_turns(GAME, random_player(GAME), 256)[0]))
    return TwoTowers(tuple(seen.mean(0).tolist()), tuple(seen.std(0).tolist()))


def _ours(network: TwoTowers, together: int) -> Side:
    samples_per_step = OURS["lanes"] * OURS["turns"]
    settings = ReinforcementSettings(
        **OURS, steps=MOST_SAMPLES // samples_per_step, schedule="constant", reward={"score": 1}
    )
    model, steps = partial(new_model, GAME, network=network), SAMPLES_PER_CHECK // samples_per_step
    stage = reinforcement_stage(GAME, model(), TrainingSettings(reinforcement=settings), devices.local_mesh(), together)

    def advance(states: list, seeds: list[int], checks: int) -> list:
        for step in range(0, steps, stage.steps_per_call):
            states = stage.advance(states, seeds, checks * steps + step, min(stage.steps_per_call, steps - step))[0]
        return states

    return Side(
        lambda seeds: [stage.begin(model(seed=seed).variables["params"], seed) for seed in seeds],
        advance,
        lambda states: jax.device_get([state.params for state in states]),
        lambda params, observations: network.apply({"params": params}, observations)[0][:, 0],
    )


def _rejax(settings: dict[str, Any], together: int) -> Side:
    algorithm = rejax.PPO.create(
        env=GymnaxEnv(GAME),
        agent_kwargs={"hidden_layer_sizes": WIDTHS, "activation": "relu"},
        total_timesteps=SAMPLES_PER_CHECK,
        eval_freq=SAMPLES_PER_CHECK,
        skip_initial_evaluation=True,
        **REJAX_BATCHES,
        **settings,
    ).replace(eval_callback=lambda *_: None)
    over_seeds = jax.vmap if together > 1 else lambda function: function
    begin = jax.jit(over_seeds(lambda seed: algorithm.init_state(jax.random.key(seed))))
    train = jax.jit(over_seeds(lambda state: algorithm.train(train_state=state)[0]), donate_argnums=0)

    def weights(state: PyTree) -> list[PyTree]:
        both = jax.device_get((state.actor_ts.params, state.obs_rms_state))
        return [jax.tree.map(lambda leaf, i=i: leaf[i], both) for i in range(together)] if together > 1 else [both]

    def logits(weights: PyTree, observations: Float[Array, "batch 7"]) -> Float[Array, "batch 3"]:
        params, moments = weights
        normalised = algorithm.normalize_obs(moments, observations)
        return algorithm.actor.apply(params, normalised, method="_action_dist").logits

    return Side(lambda seeds: begin(np.squeeze(seeds)), lambda state, *_: train(state), weights, logits)


def _time_to_target(side: Side, greedy: Callable, seeds: list[int]) -> tuple[float, int]:
    """Seconds of training, and samples for each seed, until every seed has reached the target."""
    state, seconds, waiting = jax.block_until_ready(side.begin(seeds)), 0.0, set(range(len(seeds)))
    for checks in range(MOST_SAMPLES // SAMPLES_PER_CHECK):
        began = time.perf_counter()
        state = jax.block_until_ready(side.advance(state, seeds, checks))
        seconds += time.perf_counter() - began
        weights = side.weights(state)
        waiting = {i for i in waiting if rollout(GAME, greedy, JUDGED_GAMES, 1, params=weights[i]).win_rate < TARGET}
        if not waiting:
            return seconds, (checks + 1) * SAMPLES_PER_CHECK
    return float("inf"), MOST_SAMPLES


def _measure(name: str, make: Callable[[int], Side], together: int) -> Figures:
    groups = np.arange(SEEDS).reshape(-1, together).tolist()
    began = time.perf_counter()
    side = make(together)
    jax.block_until_ready(side.advance(side.advance(side.begin(groups[0]), groups[0], 0), groups[0], 1))
    compiling = time.perf_counter() - began

    def greedy(weights: PyTree, states: BattleState, _: Key[Array, " games"]) -> Int[Array, "games 1"]:
        return side.logits(weights, jax.vmap(GAME.observe)(states)).argmax(-1, keepdims=True)

    seconds, samples = zip(*(_time_to_target(side, greedy, seeds) for seeds in groups), strict=True)
    return {
        f"{name}: median ms": 1000 * statistics.median(seconds),
        f"{name}: least ms": 1000 * min(seconds),
        f"{name}: most ms": 1000 * max(seconds),
        f"{name}: median samples": statistics.median(samples),
        f"{name}: compile s": compiling,
    }


def _against_rejax(together: int) -> Figures:
    jax.config.update("jax_enable_compilation_cache", False)
    figures: Figures = {}
    for inputs, network, settings in (
        ("plain", TwoTowers(), REJAX),
        ("normalised", _normalising_towers(), REJAX_NORMALISING),
    ):
        ours, theirs = f"{inputs}, ours", f"{inputs}, Rejax"
        figures |= _measure(ours, partial(_ours, network), together)
        figures |= _measure(theirs, partial(_rejax, settings), together)
        figures[f"{inputs}: ratio"] = figures[f"{theirs}: median ms"] / figures[f"{ours}: median ms"]
    return figures


def ppo_one_seed() -> Figures:
    return _against_rejax(1)


def ppo_eight_seeds() -> Figures:
    return _against_rejax(8)
