"""Scores a whole population on every device: by playing games, or by a user's own function."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key, Num, PyTree

from mousehive_core.errors import UserError
from policy_jax import devices
from policy_jax.batching import take
from policy_jax.devices import AXIS
from policy_jax.evaluation.chunking import GAMES_PER_ENV, Chunked, own_share, plan_envs
from policy_jax.evaluation.episodes import (
    UNFINISHED,
    Decide,
    Decision,
    EpisodeState,
    new_episodes,
    past_max_turns,
    play_episodes,
)
from policy_jax.evolution.populations import member, members, population_size
from policy_jax.game import Game, Outcome, State
from policy_jax.policy import Policy

Totals: TypeAlias = Float[Array | np.ndarray, "population columns"]
Scores: TypeAlias = Float[Array | np.ndarray, " population"]
Measure: TypeAlias = Callable[[Game, Outcome], Num[Array, " games"]]
MEASURE, SCORE, TURNS, ENV_STEPS, CUT_OFF = COLUMNS = range(5)  # of a game's row, and of an individual's totals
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
    """An individual's fitness comes from sums over its `games`, of up to `max_turns` turns each."""

    games: int
    max_turns = 1

    @abstractmethod
    def totals(self, population: PyTree, key: Key[Array, ""], mesh: Mesh) -> Totals:
        """Inside `shard_map`. All individuals get the same key."""

    def scores(self, totals: Totals) -> Scores:
        """Runs on the device to rank the individuals, and in float64 on the host to report them."""
        return totals[:, MEASURE] / self.games

    def read(self, totals: Totals) -> Float[np.ndarray, " population"]:
        return np.asarray(self.scores(np.asarray(totals, np.float64)))

    def __call__(self, population: PyTree, key: Key[Array, ""]) -> Float[np.ndarray, " population"]:
        """Scores one population outside a search."""
        mesh = devices.job_mesh()
        with devices.compiling_for(mesh, population_size(population) * self.games * self.max_turns):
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


def wins(_: Game, outcomes: Outcome) -> Bool[Array, " games"]:
    return outcomes.won


def play_rows(
    game: Game, decide: Decide, openings: EpisodeState, count: Int[Array, ""], envs: int, measure: Measure = wins
) -> Float[Array, "capacity columns"]:
    """Plays the first `count` openings. The env-steps of them all are in the first row."""
    capacity = len(openings.turn)
    outcomes, env_steps, _ = play_episodes(game, decide, partial(take, openings), count, capacity, envs)
    env_steps = jnp.where(jnp.arange(capacity) == 0, env_steps, 0)
    columns = [measure(game, outcomes), outcomes.score, outcomes.turns, env_steps, outcomes.ending == UNFINISHED]
    return jnp.stack(columns, 1, dtype=jnp.float32)


@dataclass(eq=False)
class PlayedFitness(PopulationFitness):
    """A fitness that comes from games. It counts the env-steps that it takes, and those of them in live games."""

    game: Game
    policy: Policy
    games: int
    live_steps: int = field(default=0, init=False)
    env_steps: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self.policy, self.max_turns = self.policy.for_game(self.game), self.game.max_turns
        if self.policy.on_host:
            raise UserError(f"{self.policy.name} does not run in JAX, so it is too slow to search with")
        if not 1 <= self.games <= MAX_GAMES_EACH:
            raise UserError(f"an individual plays 1 to {MAX_GAMES_EACH:,} games, not {self.games}")

    def read(self, totals: Totals) -> Float[np.ndarray, " population"]:
        sums = np.asarray(totals, np.float64).sum(0)
        if sums[CUT_OFF]:
            raise past_max_turns(self.game)
        self.live_steps += int(sums[TURNS])
        self.env_steps += int(sums[ENV_STEPS])
        return super().read(totals)


@dataclass(frozen=True)
class Trial:
    """How individuals take part in games, and what counts. Each env plays another individual.

    Attributes:
        measure: `(game, outcomes)` gives a number for each finished game.
        params: where individuals are the policy's, its parameters for a batch of them.
        opening: where they are part of the game, `(game, episodes, individuals)` puts them into its first states.
    """

    measure: Measure = wins
    params: Callable[[PyTree], PyTree] | None = None
    opening: Callable[[Game, EpisodeState, PyTree], State] | None = None

    def __call__(
        self,
        envs: int,
        capacity: int,
        game: Game,
        policy: Policy,
        population: PyTree,
        games: int | Int[Array, ""],
        root: Key[Array, ""],
        first: Int[Array, ""],
        count: Int[Array, ""],
    ) -> Float[Array, "capacity columns"]:
        """The work of a `Chunked`, whose job `n` is game `n % games` of individual `n // games`."""

        def individuals(numbers: Int[Array, " envs"]) -> PyTree:
            return members(population, (first + numbers) // games)

        def player(numbers: Int[Array, " envs"]) -> Policy:
            return replace(policy, params=self.params(individuals(numbers))) if self.params else policy

        def decide(numbers: Int[Array, " envs"], episodes: EpisodeState, keys: Key[Array, " envs"]) -> Decision:
            return Decision(*player(numbers).decide(game.grammar, episodes.state, keys, episodes.memory))

        numbers = jnp.arange(capacity, dtype=jnp.int32)
        distinct = min(games, capacity) if isinstance(games, int) else capacity
        openings = take(new_episodes(game, root, (first + numbers[:distinct]) % games), numbers % distinct)
        openings = openings._replace(memory=player(numbers).first_memory(capacity))
        if self.opening:
            openings = openings._replace(state=self.opening(game, openings, individuals(numbers)))
        return play_rows(game, decide, openings, count, envs, self.measure)


@dataclass(eq=False)
class GameFitness(PlayedFitness):
    """A trial's mean measure, over the same games for every individual. Population x games is one stream of jobs."""

    trial: Trial
    _first_sizes: tuple[int, int] | None = field(default=None, init=False, repr=False)

    def totals(self, population: PyTree, key: Key[Array, ""], mesh: Mesh) -> Totals:
        size = population_size(population)
        envs, capacity = plan_envs(self.policy, mesh, size * self.games, GAMES_PER_ENV)
        play = partial(self.trial, envs, capacity, self.game, self.policy, population, self.games, key)
        return sum_jobs(play, jnp.zeros((size, len(COLUMNS)), jnp.float32), self.games, capacity)

    def chunked(self, population: PyTree, games: int) -> Chunked:
        """For the host. It keeps the sizes of its first use, so one program plays any games of no more individuals."""
        size, mesh = population_size(population), devices.job_mesh()
        self._first_sizes = places, jobs = self._first_sizes or (size, max(size * games, FEWEST_JOBS_PLANNED))
        padded = jax.tree.map(lambda leaf: np.resize(leaf, (max(size, places), *leaf.shape[1:])), population)
        inputs = self.game, self.policy, padded, np.int32(games)
        envs, capacity = plan_envs(self.policy, mesh, jobs, games_per_env=16)
        return Chunked(self.trial, inputs, mesh, envs, capacity, turns=jobs * self.max_turns)

    def rows(self, population: PyTree, key: Key[Array, ""], games: int) -> Float[np.ndarray, "size games columns"]:
        """From the host: what `totals` sums, for any number of games."""
        chunks = self.chunked(population, games).run(key, population_size(population) * games)
        rows = np.concatenate(list(chunks)).reshape(-1, games, len(COLUMNS))
        if rows[..., CUT_OFF].any():
            raise past_max_turns(self.game)
        return rows

    def each_game(self, population: PyTree, key: Key[Array, ""], games: int) -> Float[np.ndarray, "population games"]:
        """The measure of every game."""
        return self.rows(population, key, games)[..., MEASURE].astype(float)
