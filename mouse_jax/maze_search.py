"""Searches for mazes on which a policy has high regret: it loses games that a referee wins.

The population is a few separate families, so that the search ends with different mazes and not with one maze's
near copies. In each generation every maze plays new games, each family keeps its best, and their mutants replace
the rest. A survivor keeps its record, so one lucky generation does not carry it far.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Key

from mouse_jax.game import MouseGame
from mouse_jax.generators import mutate
from mouse_jax.layout import Generator, Layout
from policy_jax import devices, randomness
from policy_jax.batching import select, take
from policy_jax.evaluation.chunking import Chunked, plan_envs
from policy_jax.evaluation.episodes import EpisodeState, acting, play_episodes
from policy_jax.policy import Policy

PRIOR_GAMES = 8  # imagined games without regret, which rank a well-tested maze above a lucky one


class Population(NamedTuple):
    """Mazes, family after family. `regret` sums the referee's wins minus the policy's over a maze's `games`."""

    layouts: Layout
    regret: Int[Array, " mazes"]
    games: Int[Array, " mazes"]

    @classmethod
    def untested(cls, layouts: Layout) -> "Population":
        zeros = np.zeros(len(layouts.floor), np.int32)
        return cls(layouts, zeros, zeros)  # type: ignore[arg-type]

    def ranked(self, families: int) -> Int[Array, "families members"]:
        """Each family's mazes, best first. Of equals the later wins, so that mutants can drift across a plateau."""
        numbers = jnp.arange(len(self.games), dtype=jnp.int32).reshape(families, -1)
        merit = self.regret.astype(jnp.float32) / (self.games + PRIOR_GAMES).astype(jnp.float32)
        return jnp.take_along_axis(numbers, jnp.argsort(merit[numbers], 1)[:, ::-1], 1)


@partial(jax.jit, static_argnums=(0, 2))
def generate(source: Generator, key: Key[Array, ""], count: int) -> Layout:
    return jax.vmap(source)(jax.random.split(key, count))


@partial(jax.jit, static_argnums=1)
def deal(population: Population, families: int) -> Population:
    """Deals the mazes round the families from the best down, so that each family gets one of the best."""
    return take(population, population.ranked(1).reshape(-1, families).T.ravel())


@partial(jax.jit, static_argnums=2)
def breed(population: Population, key: Key[Array, ""], families: int) -> Population:
    """The best quarter of each family survives, and their mutants fill its other places."""
    ranked = population.ranked(families)
    places = np.arange(ranked.shape[1])
    survivors = max(len(places) // 4, 1)
    parents = take(population, ranked[:, places % survivors].ravel())
    mutants = jax.vmap(mutate)(jax.random.split(key, ranked.size), parents.layouts)
    return select(jnp.asarray(np.tile(places < survivors, families)), parents, Population.untested(mutants))


def _play(
    envs: int,
    capacity: int,
    game: MouseGame,
    policy: Policy,
    layouts: Layout,
    games: Int[Array, ""],
    root: Key[Array, ""],
    first: Array,
    count: Array,
) -> Bool[Array, " capacity"]:
    def opening(job: Int[Array, ""]) -> EpisodeState:
        key = randomness.game_key(root, job % games)
        state = game.start(take(layouts, job // games), randomness.start_key(key))
        return EpisodeState(state, jax.random.key_data(key), jnp.int32(0))

    waiting = jax.vmap(opening)(first + jnp.arange(capacity, dtype=jnp.int32))
    waiting = waiting._replace(memory=policy.first_memory(capacity))
    return play_episodes(game, acting(game, policy), partial(take, waiting), count, capacity, envs)[0].won


@dataclass(frozen=True)
class MazePlayer:
    """Plays a policy on many mazes, over every device. One program serves any mazes, and any number of games.

    Attributes:
        usual_games: how many games a call plays in all, for sizing that program.
    """

    game: MouseGame
    policy: Policy
    usual_games: int

    def _program(self, layouts: Layout, games: int) -> Chunked:
        mesh, inputs = devices.job_mesh(), (self.game, self.policy, layouts, np.int32(games))
        return Chunked(_play, inputs, mesh, *plan_envs(self.policy, mesh, self.usual_games), turns=0)

    def compile(self, layouts: Layout) -> None:
        root = randomness.root_key(0, randomness.Purpose.TUNING)
        self._program(layouts, 1).compile(root)

    def wins(self, layouts: Layout, mazes: int, games: int, root: Key[Array, ""]) -> Bool[np.ndarray, "mazes games"]:
        """Games 0 to `games - 1` of the family that `root` names, on each of the first `mazes` layouts."""
        chunks = self._program(layouts, games).run(root, mazes * games)
        return np.concatenate(list(chunks)).reshape(mazes, games)


def next_generation(
    population: Population,
    generation: int,
    families: int,
    games: int,
    policy: MazePlayer,
    referee: MazePlayer,
    seed: int,
) -> tuple[Population, Int[np.ndarray, " mazes"]]:
    """Breeds a population, unless it is the first, and tests it. Also returns each maze's regret in these games."""
    if generation:
        key = jax.random.fold_in(randomness.root_key(seed, randomness.Purpose.OPTIMISER), generation)
        population = jax.device_get(breed(population, key, families))
    root = jax.random.fold_in(randomness.root_key(seed, randomness.Purpose.TUNING), generation)
    on_every_maze = population.layouts, len(population.games), games, root
    regret = referee.wins(*on_every_maze).sum(1, np.int32) - policy.wins(*on_every_maze).sum(1, np.int32)
    population = population._replace(regret=population.regret + regret, games=population.games + games)
    return (population if generation else jax.device_get(deal(population, families))), regret
