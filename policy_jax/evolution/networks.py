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
from policy_jax.evaluation.episodes import Decision, EpisodeState, acting, new_episodes
from policy_jax.evolution.fitness import COLUMNS, MEASURE, SCORE, PlayedFitness, Scores, Totals, play_rows, sum_jobs
from policy_jax.evolution.populations import Factors, LowRankPopulation, population_size
from policy_jax.game import State
from policy_jax.nn.layers import Convolution, Linear
from policy_jax.policy import Policy

TIE_BREAK = 1e-6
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


@dataclass(eq=False)
class NetworkFitness(PlayedFitness):
    """The win rate of each network. A tiny share of the mean score breaks ties, which guides one that never wins yet.

    Whole networks all meet the same games. In a `LowRankPopulation`, each mirrored pair has games of its own.

    Attributes:
        params: the policy's parameters for one individual.
    """

    params: Callable[[PyTree], PyTree]

    def totals(self, population: PyTree, key: Key[Array, ""], mesh: Mesh) -> Totals:
        zeros = jnp.zeros((population_size(population), len(COLUMNS)), jnp.float32)
        score = self._low_rank_totals if isinstance(population, LowRankPopulation) else self._whole_totals
        return score(population, key, mesh, zeros)

    def scores(self, totals: Totals) -> Scores:
        return (totals[:, MEASURE] + TIE_BREAK * totals[:, SCORE]) / self.games

    def _player(self, weights: PyTree) -> Policy:
        return replace(self.policy, params=self.params(weights))

    def _whole_totals(self, population: PyTree, key: Key[Array, ""], mesh: Mesh, zeros: Array) -> Totals:
        """A job is one network and a batch of its games, which share its matrix products."""
        size, tuning = population_size(population), devices.tuning(mesh)
        # Planned as if each device had one network, so that its products have one shape on any number of devices.
        envs, batch = plan_envs(self.policy, mesh, self.games * mesh.size, games_per_env=4)
        batches = math.ceil(self.games / batch)
        fitting = self.policy.cpu_envs * tuning.env_factor // envs
        capacity = min(tuning.networks_at_once, fitting, math.ceil(size * batches / mesh.size))

        def play(job: Int[Array, ""]) -> Float[Array, " columns"]:
            player, first = self._player(take(population, job // batches)), job % batches * batch
            games = jnp.minimum(batch, self.games - first)
            openings = new_episodes(self.game, key, first + jnp.arange(batch, dtype=jnp.int32), player)
            rows = play_rows(self.game, acting(self.game, player), openings, games, envs)
            return rows.sum(0, where=jnp.arange(batch)[:, None] < games)

        def play_all(first: Int[Array, ""], _: Int[Array, ""]) -> Float[Array, "capacity columns"]:
            if capacity == 1:
                return play(first)[None]
            return jax.vmap(play)(first + jnp.arange(capacity, dtype=jnp.int32))

        return sum_jobs(play_all, zeros, batches, capacity)

    def _first_memory(self, layers: FactoredLayers) -> PyTree:
        return take(self._player(layers.params).first_memory(1), 0)

    def _decide(self, layers: FactoredLayers, state: State, key: Key[Array, ""], memory: PyTree) -> Decision:
        """One individual's, in one game."""
        with nn.intercept_methods(layers):
            decided = self._player(layers.params).decide(self.game.grammar, *take((state, key, memory), None))
        return Decision(*take(decided, 0))

    def _copied_weights(self, population: LowRankPopulation, key: Key[Array, ""]) -> int:
        """How many weights an env may need its own copy of: biases, norms, embeddings and unknown layers."""

        def trace(mean: PyTree, key: Key[Array, ""]) -> None:
            first = jnp.int32(0)
            layers = FactoredLayers(mean, population.factors(population.signs(first), population.step(first)))
            opening = take(new_episodes(self.game, key, first[None]), 0)
            self._decide(layers, opening.state, key, self._first_memory(layers))
            sizes.extend(layers.unfactored.values())

        sizes: list[int] = []
        jax.eval_shape(trace, population.mean, key)
        return sum(sizes)

    def _low_rank_totals(self, population: LowRankPopulation, key: Key[Array, ""], mesh: Mesh, zeros: Array) -> Totals:
        """A job is one game, and each env plays another individual."""
        jobs = population.size * self.games
        envs, capacity = plan_envs(self.policy, mesh, jobs, games_per_env=8)
        if devices.tuning(mesh).refills_envs:  # the products can then have one shape on any number of devices
            envs, _ = plan_envs(self.policy, mesh, jobs * mesh.size, games_per_env=16)
        capacity = min(max(capacity, envs), _fitting(SIGNS_AT_ONCE, population.signs_per_pair))
        envs = min(envs, capacity, _fitting(COPIED_WEIGHTS_AT_ONCE, self._copied_weights(population, key)))
        play = partial(self._play_low_rank, population, key, envs, capacity)
        return sum_jobs(play, zeros, self.games, capacity)

    def _play_low_rank(
        self, population: LowRankPopulation, root: Key[Array, ""], envs: int, capacity: int, first: Array, count: Array
    ) -> Float[Array, "capacity columns"]:
        individuals, games = jnp.divmod(first + jnp.arange(capacity, dtype=jnp.int32), self.games)
        pairs = individuals // 2
        perturbations = devices.fusion_barrier((jax.vmap(population.signs)(pairs), population.step(individuals)))

        def layers(perturbation: tuple[Array, Array]) -> FactoredLayers:
            return FactoredLayers(population.mean, population.factors(*perturbation))

        def decide(numbers: Int[Array, " envs"], episodes: EpisodeState, keys: Key[Array, " envs"]) -> Decision:
            own = perturbations if envs == capacity else devices.fusion_barrier(take(perturbations, numbers))
            each_env = jax.vmap(lambda perturbation, *game: self._decide(layers(perturbation), *game))
            return each_env(own, episodes.state, keys, episodes.memory)

        memory = jax.vmap(lambda perturbation: self._first_memory(layers(perturbation)))(perturbations)
        openings = new_episodes(self.game, root, pairs * self.games + games)._replace(memory=memory)
        return play_rows(self.game, decide, openings, count, envs)
