"""Scores a whole population on every device: by playing games, or by a user's own function."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Key, PyTree

from mousehive_pi.errors import UserError
from policy_jax import devices, lanes
from policy_jax.batching import take
from policy_jax.chunking import GAMES_PER_LANE, Chunked, plan_lanes
from policy_jax.game import Game, Outcome, Policy, State
from policy_jax.results import Results
from policy_jax.rollouts import chunk_player

MAX_GAMES_EACH = 65_536
GENES_AT_ONCE = 2**20
TIE_BREAK = 1e-6


def population_size(population: PyTree) -> int:
    return len(jax.tree.leaves(population)[0])


class PopulationFitness(ABC):
    @abstractmethod
    def __call__(self, population: PyTree, key: Key[Array, ""]) -> Float[np.ndarray, " population"]:
        """Each leaf of `population` has individuals on its first axis. They all get the same key."""

    @abstractmethod
    def compile(self, population: PyTree, key: Key[Array, ""]) -> object:
        """Does ahead of time what a first call would be held up by."""


class FunctionFitness(PopulationFitness):
    """A JAX function of one individual and a key, vmapped in chunks and spread over the devices."""

    def __init__(self, function: Callable[[PyTree, Key[Array, ""]], Float[ArrayLike, ""]], genes: int) -> None:
        self.function, self.mesh = function, devices.local_mesh()
        self.most_at_once = min(max(1, GENES_AT_ONCE // genes), 1024)
        self._scorer = lru_cache(lambda capacity: Chunked(self.mesh, capacity, partial(self._score, capacity)))

    def _score(self, capacity: int, population: PyTree, key: Key[Array, ""], first: Array, _: Array) -> Array:
        scores = jnp.asarray(jax.vmap(self.function, (0, None))(take(population, first + jnp.arange(capacity)), key))
        if scores.shape != (capacity,):
            raise UserError(f"a fitness function must return one number, not shape {scores.shape[1:]}")
        return scores

    def _capacity(self, population: PyTree) -> int:
        return min(self.most_at_once, -(-population_size(population) // self.mesh.size))

    def compile(self, population: PyTree, key: Key[Array, ""]) -> object:
        return self._scorer(self._capacity(population)).compile(population, key)

    def __call__(self, population: PyTree, key: Key[Array, ""]) -> Float[np.ndarray, " population"]:
        return np.concatenate(
            list(self._scorer(self._capacity(population)).run(population, key, population_size(population)))
        )


@dataclass(eq=False)
class GameFitness(PopulationFitness):
    """The mean of `measure` over the same games for every individual. Population x games is one stream of jobs.

    Attributes:
        measure: a number for each finished game, from NumPy outcomes.
        params: the policy's parameters for a batch of individuals, one for each lane.
        handicap: puts a batch of individuals into their opening states, where they are part of the game.
    """

    game: Game
    policy: Policy
    games: int
    measure: Callable[[Outcome | Results], Float[ArrayLike, " games"]]
    params: Callable[[PyTree], PyTree]
    handicap: Callable[[State, PyTree], State] = lambda states, _: states
    live_steps: int = field(default=0, init=False)
    lane_steps: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        if not 1 <= self.games <= MAX_GAMES_EACH:
            raise UserError(f"an individual plays 1 to {MAX_GAMES_EACH:,} games, not {self.games}")
        self.mesh = devices.local_mesh()
        self._player = lru_cache(lambda *sizes: Chunked(self.mesh, sizes[1], partial(self._play, *sizes)))

    def _play(
        self, lane_count: int, capacity: int, population: PyTree, root: Key[Array, ""], first: Array, jobs: Array
    ) -> PyTree:
        openings = lanes.new_games(self.game, root, jnp.arange(self.games))

        def individuals(job: Int[Array, " lanes"]) -> PyTree:
            return take(population, (first + job) // self.games)

        def start(job: Int[Array, " lanes"]) -> lanes.Seat:
            seats = take(openings, (first + job) % self.games)
            return seats._replace(state=self.handicap(seats.state, individuals(job)))

        def decide(_: None, job: Array, seats: lanes.Seat, keys: Key[Array, " lanes"]) -> tuple[None, Array]:
            return None, self.policy.act(self.params(individuals(job)), seats.state, keys)

        return lanes.play_jobs(self.game, decide, start, jobs, capacity, lane_count)[:2]

    def _sizes(self, population: PyTree) -> tuple[int, int, int]:
        jobs = population_size(population) * self.games
        if jobs >= 2**31:
            raise UserError(f"population x games is {jobs:,}, past the limit of {2**31 - 1:,} games a generation")
        return jobs, *plan_lanes(self.policy, -(-jobs // self.mesh.size), GAMES_PER_LANE)

    def compile(self, population: PyTree, key: Key[Array, ""]) -> object:
        return self._player(*self._sizes(population)[1:]).compile(population, key)

    def __call__(self, population: PyTree, key: Key[Array, ""]) -> Float[np.ndarray, " population"]:
        totals, done = np.zeros(population_size(population)), 0
        for scores in self.each_game(population, key):
            np.add.at(totals, (done + np.arange(len(scores))) // self.games, scores)
            done += len(scores)
        return totals / self.games

    def each_game(self, population: PyTree, key: Key[Array, ""]) -> Iterator[Float[np.ndarray, " games"]]:
        """The measure of every game, individual by individual, in chunks."""
        jobs, lane_count, capacity = self._sizes(population)
        for outcomes, lane_steps in self._player(lane_count, capacity).run(population, key, jobs):
            self.live_steps += int(outcomes.turns.sum())
            self.lane_steps += int(lane_steps.sum())
            yield np.asarray(self.measure(outcomes), float)


@dataclass(eq=False)
class NetworkFitness(PopulationFitness):
    """The win rate of each network in turn, since weights that differ by lane would lose every matrix product.

    A tiny share of the mean score breaks ties, which guides a network that never wins yet.
    """

    game: Game
    policy: Policy
    games: int
    params: Callable[[PyTree], PyTree]

    def __post_init__(self) -> None:
        mesh = devices.local_mesh(at_most=self.games)
        sizes = plan_lanes(self.policy, -(-self.games // mesh.size), games_per_lane=4)
        self._player = chunk_player(self.game, self.policy.act, mesh, *sizes)

    def compile(self, population: PyTree, key: Key[Array, ""]) -> object:
        return self._player.compile(self.params(take(population, 0)), key)

    def __call__(self, population: PyTree, key: Key[Array, ""]) -> Float[np.ndarray, " population"]:
        def score(individual: PyTree) -> float:
            chunks = self._player.run(self.params(individual), key, self.games)
            return sum(chunk.won.sum() + TIE_BREAK * chunk.score.sum() for chunk in chunks) / self.games

        population = jax.device_get(population)
        return np.array([score(take(population, index)) for index in range(population_size(population))])
