"""Scores a whole population on every device: by playing games, or by a user's own function."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, ArrayLike, Float, Int, Key, Num, PyTree

from mousehive_core.errors import UserError
from policy_jax import devices
from policy_jax.batching import take
from policy_jax.devices import AXIS
from policy_jax.evaluation.chunking import GAMES_PER_ENV, Chunked, own_share, plan_envs
from policy_jax.evaluation.episodes import Decision, EpisodeState, new_episodes, play_episodes
from policy_jax.evolution.populations import member, members, population_size
from policy_jax.game import Game, Outcome, State
from policy_jax.policy import Policy

Totals: TypeAlias = Num[Array | np.ndarray, "*generations population columns"]
Scores: TypeAlias = Float[Array | np.ndarray, "*generations population"]
MAX_GAMES_EACH, MAX_JOBS = 65_536, 2**31 - 1
GENES_AT_ONCE, INDIVIDUALS_AT_ONCE = 2**20, 1024
FEWEST_JOBS_PLANNED = 1024  # so that the program of a tiny search is fit for thousands of held-out games too


def on_mesh(function: Callable[..., PyTree], mesh: Mesh) -> jax.stages.Wrapped:
    """Compiles a function whose arguments and results are the same on every device."""
    return jax.jit(
        jax.shard_map(function, mesh=mesh, in_specs=P(), out_specs=P(), check_vma=False),
        compiler_options=devices.tuning(mesh).compiler_options,
    )


def sum_jobs(
    work: Callable[[Int[Array, ""], Int[Array, ""]], Num[Array, "capacity columns"]],
    zeros: Num[Array, "population columns"],
    jobs_each: int,
    capacity: int,
) -> Num[Array, "population columns"]:
    """Inside `shard_map`: shares out `work(first, jobs)`, and adds each job's row to its individual's.

    The devices meet after every chunk, since a CPU collective gives up on a device that is long in coming.
    """
    jobs = len(zeros) * jobs_each
    device_count = jax.lax.axis_size(AXIS)
    if jobs > MAX_JOBS:
        raise UserError(f"population x games is past the limit of {MAX_JOBS:,} games a generation")
    size = capacity * device_count

    def chunk(totals: Array, first: Int[Array, ""]) -> tuple[Array, None]:
        count = jnp.minimum(size, jobs - first)
        job = jnp.arange(size, dtype=jnp.int32)
        rows = jax.lax.all_gather(work(*own_share(first, count)), AXIS)
        each = -(-count // device_count)
        individual = jnp.where(job < count, (first + job) // jobs_each, len(zeros))
        return totals.at[individual].add(rows[job // each, job % each], mode="drop"), None

    return jax.lax.scan(chunk, zeros, size * jnp.arange(math.ceil(jobs / size), dtype=jnp.int32))[0]


class PopulationFitness(ABC):
    """Games are summed as integers, so neither the order of the sums nor the device count changes a score."""

    games: int

    @abstractmethod
    def totals(self, population: PyTree, key: Key[Array, ""], mesh: Mesh) -> Totals:
        """Inside `shard_map`. All individuals get the same key."""

    def scores(self, totals: Totals) -> Scores:
        """Runs on the device to rank the individuals, and in float64 on the host to report them."""
        return totals[..., 0] / self.games

    def read(self, totals: Totals) -> Float[np.ndarray, "*generations population"]:
        return np.asarray(self.scores(np.asarray(totals, np.float64)))

    def __call__(self, population: PyTree, key: Key[Array, ""]) -> Float[np.ndarray, " population"]:
        """Scores one population outside a search."""
        mesh = devices.job_mesh()
        return self.read(on_mesh(partial(self.totals, mesh=mesh), mesh)(population, key))


class FunctionFitness(PopulationFitness):
    """A JAX function of one individual and a key, vmapped in chunks and spread over the devices."""

    games = 1

    def __init__(self, function: Callable[[PyTree, Key[Array, ""]], Float[ArrayLike, ""]]) -> None:
        self.function = function

    def totals(self, population: PyTree, key: Key[Array, ""], mesh: Mesh) -> Totals:
        size = population_size(population)
        genes = sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(member, population, 0)))
        capacity = min(max(1, GENES_AT_ONCE // genes), INDIVIDUALS_AT_ONCE, math.ceil(size / mesh.size))

        def score(first: Int[Array, ""], _: Int[Array, ""]) -> Float[Array, "capacity 1"]:
            individuals = members(population, first + jnp.arange(capacity))
            scores = jnp.asarray(jax.vmap(self.function, (0, None))(individuals, key), float)
            if scores.shape != (capacity,):
                raise UserError(f"a fitness function must return one number, not shape {scores.shape[1:]}")
            return scores[:, None]

        return sum_jobs(score, jnp.zeros((size, 1), float), 1, capacity)


@dataclass(eq=False)
class PlayedFitness(PopulationFitness):
    game: Game
    policy: Policy
    games: int

    def __post_init__(self) -> None:
        self.policy = self.policy.for_game(self.game)
        most = min(MAX_GAMES_EACH, MAX_JOBS // self.game.max_turns)
        if not 1 <= self.games <= most:
            raise UserError(f"an individual plays 1 to {most:,} games, not {self.games}")


@dataclass(eq=False)
class GameFitness(PlayedFitness):
    """The mean of `measure` over the same games for every individual. Population x games is one stream of episodes.

    Attributes:
        measure: a whole number for each finished game, in JAX.
        params: the policy's parameters for a batch of individuals, one for each env.
        handicap: puts a batch of individuals into their opening states, where they are part of the game.
    """

    measure: Callable[[Outcome], Int[Array, " games"]]
    params: Callable[[PyTree], PyTree]
    handicap: Callable[[State, PyTree], State] = lambda states, _: states
    live_steps: int = field(default=0, init=False)
    env_steps: int = field(default=0, init=False)
    _plan: tuple[Mesh, int, int] | None = field(default=None, init=False, repr=False)

    def _play(
        self, envs: int, capacity: int, entrants: tuple[PyTree, Any], root: Key[Array, ""], first: Array, count: Array
    ) -> Int[Array, "capacity 3"]:
        """Each game's measure and turns. The last column counts env-steps, all in its first row.

        Args:
            entrants: a population, and how many games each of it plays, which may be traced.
        """
        population, games = entrants
        distinct = min(games, capacity) if isinstance(games, int) else capacity
        openings = new_episodes(self.game, root, (first + jnp.arange(distinct, dtype=jnp.int32)) % games)

        def individuals(numbers: Int[Array, " envs"]) -> PyTree:
            return members(population, (first + numbers) // games)

        def start(numbers: Int[Array, " envs"]) -> EpisodeState:
            episodes = take(openings, numbers % distinct)
            return episodes._replace(state=self.handicap(episodes.state, individuals(numbers)))

        def decide(numbers: Array, episodes: EpisodeState, keys: Key[Array, " envs"]) -> Decision:
            return Decision(self.policy.act(self.params(individuals(numbers)), episodes.state, keys))

        outcomes, env_steps, _ = play_episodes(self.game, decide, start, count, capacity, envs)
        columns = [self.measure(outcomes), outcomes.turns, jnp.where(jnp.arange(capacity) == 0, env_steps, 0)]
        return jnp.stack(columns, 1, dtype=jnp.int32)

    def totals(self, population: PyTree, key: Key[Array, ""], mesh: Mesh) -> Totals:
        size = population_size(population)
        envs, capacity = plan_envs(self.policy, mesh, size * self.games, GAMES_PER_ENV)
        play = partial(self._play, envs, capacity, (population, self.games), key)
        return sum_jobs(play, jnp.zeros((size, 3), jnp.int32), self.games, capacity)

    def read(self, totals: Totals) -> Float[np.ndarray, "*generations population"]:
        totals = np.asarray(totals)
        self.live_steps += int(totals[..., 1].sum())
        self.env_steps += int(totals[..., 2].sum())
        return super().read(totals)

    def _program(self, population: PyTree, games: int, mesh: Mesh) -> Chunked:
        """The first one made, and its argument. Padding lets it play any population that is no larger than a chunk."""
        size = population_size(population)
        if self._plan is None or self._plan[0] != mesh:
            self._plan = mesh, *plan_envs(self.policy, mesh, max(size * games, FEWEST_JOBS_PLANNED), games_per_env=16)
        places = max(size, self._plan[2] * mesh.size)
        padded = jax.tree.map(lambda leaf: np.resize(leaf, (places, *leaf.shape[1:])), population)
        return Chunked(self._play, ((padded, np.int32(games)),), *self._plan, turns=0)

    def compile_rows(self, population: PyTree, key: Key[Array, ""], mesh: Mesh) -> None:
        self._program(population, self.games, mesh).compile(key)

    def rows(self, population: PyTree, key: Key[Array, ""], games: int, mesh: Mesh) -> Int[np.ndarray, "size games 3"]:
        """From the host: what `totals` sums, for any number of games."""
        chunks = self._program(population, games, mesh).run(key, population_size(population) * games)
        return np.concatenate(list(chunks)).reshape(-1, games, 3)

    def each_game(self, population: PyTree, key: Key[Array, ""], games: int) -> Float[np.ndarray, "population games"]:
        """The measure of every game."""
        return self.rows(population, key, games, devices.job_mesh())[..., 0].astype(float)
