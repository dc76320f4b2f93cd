"""Scores a population of networks by their win rates."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int, Key, PyTree

from policy_jax import devices
from policy_jax.batching import take
from policy_jax.evaluation.chunking import plan_envs
from policy_jax.evaluation.episodes import Decision, EpisodeState, new_episodes, play_episodes, play_range
from policy_jax.evolution.fitness import PlayedFitness, Scores, Totals, sum_jobs
from policy_jax.evolution.populations import Factors, LowRankPopulation, population_size
from policy_jax.game import Outcome, State
from policy_jax.nn.layers import Convolution, Linear

TIE_BREAK = 1e-6
SCORE_BASE = 2**15  # scores are summed as two digits of this base, so that no sum overflows int32
COPIED_WEIGHTS_AT_ONCE, SIGNS_AT_ONCE = 2**28, 2**29  # on one device: 1 GB and 0.5 GB


def _project(rows: Float[Array, "rows inputs"], vector: Float[Array, " inputs"]) -> Float[Array, " rows"]:
    # As a plain sum, it shares an accelerator's kernel with whatever makes the rows.
    return devices.by_platform(cpu=lambda: rows @ vector, accelerator=lambda: (rows * vector[None]).sum(-1))


class FactoredLayers:
    """One individual, as a Flax interceptor under which dense layers compute `x W + (x A) B`.

    Under `vmap`, all individuals then share the product with W. Whatever else reads a weight gets the whole array in
    `params`, and the compiler drops those that nothing reads.

    Attributes:
        unfactored: the sizes of the arrays that no layer has yet taken as factors.
    """

    def __init__(self, mean: PyTree, factors: list[Factors]) -> None:
        leaves, structure = jax.tree.flatten(mean)
        wholes = list(map(Factors.added_to, factors, leaves))
        self.params = jax.tree.unflatten(structure, wholes)
        # By identity, so that a kernel which was cast, normalised or scanned over is not mistaken for its source.
        self._parts = {id(whole): parts for whole, *parts in zip(wholes, leaves, factors, strict=True)}
        self.unfactored = {id(whole): whole.size for whole in wholes}

    def __call__(self, method: Callable, args: tuple, kwargs: dict[str, Any], context: Any) -> Any:
        if context.method_name == "scans_blocks":  # a scan would stack each individual's whole kernels
            return False
        layer = context.module
        is_dense = type(layer) in (Linear, Convolution, nn.Dense) and context.method_name == "__call__" and args
        kernel = layer.get_variable("params", "kernel") if is_dense else None
        if id(kernel) not in self._parts:
            return method(*args, **kwargs)
        self.unfactored.pop(id(kernel), None)
        shared, (left, right) = self._parts[id(kernel)]
        x = args[0]
        y = layer.clone().apply({"params": {**layer.variables["params"], "kernel": shared}}, x)
        if isinstance(layer, Linear):
            x, right = layer.inputs(x.astype(layer.dtype)), layer.wanted(right)
        rows = x.reshape(-1, x.shape[-1])
        for a, b in zip(left, right, strict=True):  # as one sum over the rank, a CPU would project for each column
            y += (_project(rows, a)[:, None] * b[None]).reshape(y.shape).astype(y.dtype)
        return y


def _fitting(room: int, each: int) -> int:
    """How many fit, as a power of two."""
    return 2 ** max((room // max(each, 1)).bit_length() - 1, 0)


def _columns(outcomes: Outcome) -> Int[Array, "games 3"]:
    return jnp.stack([outcomes.won, *jnp.divmod(outcomes.score, SCORE_BASE)], 1, dtype=jnp.int32)


@dataclass(eq=False)
class NetworkFitness(PlayedFitness):
    """The win rate of each network. A tiny share of the mean score breaks ties, which guides one that never wins yet.

    Whole networks all meet the same games. In a `LowRankPopulation`, each mirrored pair has games of its own.

    Attributes:
        params: the policy's parameters for one individual.
    """

    params: Callable[[PyTree], PyTree]

    def totals(self, population: PyTree, key: Key[Array, ""], mesh: Mesh) -> Totals:
        score = self._low_rank_totals if isinstance(population, LowRankPopulation) else self._whole_totals
        return score(population, key, mesh)

    def scores(self, totals: Totals) -> Scores:
        score = totals[..., 1] * float(SCORE_BASE) + totals[..., 2]
        return (totals[..., 0] + TIE_BREAK * score) / self.games

    def _whole_totals(self, population: PyTree, key: Key[Array, ""], mesh: Mesh) -> Totals:
        """A job is one network and a batch of its games, which share its matrix products."""
        size, tuning = population_size(population), devices.tuning(mesh)
        # Planned as if each device had one network, so that its products have one shape on any number of devices.
        envs, batch = plan_envs(self.policy, mesh, self.games * mesh.size, games_per_env=4)
        batches = math.ceil(self.games / batch)
        fitting = self.policy.cpu_envs * tuning.env_factor // envs
        capacity = min(tuning.networks_at_once, fitting, math.ceil(size * batches / mesh.size))

        def play(job: Int[Array, ""]) -> Int[Array, " 3"]:
            params = self.params(take(population, job // batches))
            first = job % batches * batch
            games = jnp.minimum(batch, self.games - first)
            outcomes = play_range(envs, batch, self.game, replace(self.policy, params=params), key, first, games)
            return _columns(outcomes).sum(0, jnp.int32, where=jnp.arange(batch)[:, None] < games)

        def play_all(first: Int[Array, ""], _: Int[Array, ""]) -> Int[Array, "capacity 3"]:
            if capacity == 1:
                return play(first)[None]
            return jax.vmap(play)(first + jnp.arange(capacity, dtype=jnp.int32))

        return sum_jobs(play_all, jnp.zeros((size, 3), jnp.int32), batches, capacity)

    def _act(self, layers: FactoredLayers, state: State, key: Key[Array, ""]) -> Int[Array, " tokens"]:
        with nn.intercept_methods(layers):
            return self.policy.act(self.params(layers.params), take(state, None), key[None])[0]

    def _copied_weights(self, population: LowRankPopulation, key: Key[Array, ""]) -> int:
        """How many weights an env may need its own copy of: biases, norms, embeddings and unknown layers."""

        def trace(mean: PyTree, key: Key[Array, ""]) -> None:
            first = jnp.int32(0)
            layers = FactoredLayers(mean, population.factors(population.signs(first), population.step(first)))
            self._act(layers, self.game.init(key), key)
            sizes.extend(layers.unfactored.values())

        sizes: list[int] = []
        jax.eval_shape(trace, population.mean, key)
        return sum(sizes)

    def _low_rank_totals(self, population: LowRankPopulation, key: Key[Array, ""], mesh: Mesh) -> Totals:
        """A job is one game, and each env plays another individual."""
        jobs = population.size * self.games
        envs, capacity = plan_envs(self.policy, mesh, jobs, games_per_env=8)
        if devices.tuning(mesh).refills_envs:  # the products can then have one shape on any number of devices
            envs, _ = plan_envs(self.policy, mesh, jobs * mesh.size, games_per_env=16)
        capacity = min(max(capacity, envs), _fitting(SIGNS_AT_ONCE, population.signs_per_pair))
        envs = min(envs, capacity, _fitting(COPIED_WEIGHTS_AT_ONCE, self._copied_weights(population, key)))
        play = partial(self._play_low_rank, population, key, envs, capacity)
        return sum_jobs(play, jnp.zeros((population.size, 3), jnp.int32), self.games, capacity)

    def _play_low_rank(
        self, population: LowRankPopulation, root: Key[Array, ""], envs: int, capacity: int, first: Array, count: Array
    ) -> Int[Array, "capacity 3"]:
        individuals, games = jnp.divmod(first + jnp.arange(capacity, dtype=jnp.int32), self.games)
        pairs = individuals // 2
        waiting = new_episodes(self.game, root, pairs * self.games + games)
        perturbations = devices.fusion_barrier((jax.vmap(population.signs)(pairs), population.step(individuals)))

        def act(signs: Array, step: Array, state: State, key: Key[Array, ""]) -> Int[Array, " tokens"]:
            return self._act(FactoredLayers(population.mean, population.factors(signs, step)), state, key)

        def decide(numbers: Array, episodes: EpisodeState, keys: Key[Array, " envs"]) -> Decision:
            own = perturbations if envs == capacity else devices.fusion_barrier(take(perturbations, numbers))
            return Decision(jax.vmap(act)(*own, episodes.state, keys))

        return _columns(play_episodes(self.game, decide, partial(take, waiting), count, capacity, envs)[0])
