"""Searches for mazes on which a policy has high regret: it loses games that a referee wins.

The population is a few separate families, so that the search ends with different mazes and not with one maze's
near copies. In each generation every maze plays new games, each family keeps its best, and their mutants replace
the rest. A survivor keeps its record, so one lucky generation does not carry it far.
"""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Key

from mouse_jax.generators import mutate
from mouse_jax.layout import Generator, Layout
from policy_jax import devices
from policy_jax.batching import select, take
from policy_jax.checks import typed_keys
from policy_jax.evaluation.episodes import EpisodeState
from policy_jax.evolution.engine import Search
from policy_jax.evolution.fitness import GameFitness, Trial
from policy_jax.evolution.state import SearchState
from policy_jax.game import Game, State
from policy_jax.policy import Policy
from policy_jax.randomness import Purpose, root_key, start_key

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


def _on_mazes(game: Game, episodes: EpisodeState, layouts: Layout) -> State:
    def opening(layout: Layout, key: Key[Array, ""]) -> State:
        return game.with_params(layout).init(start_key(key))

    return jax.vmap(opening)(layouts, typed_keys(episodes.key))


class MazeSearch(Search):
    """Starts from `layouts`. The host steps through it, so that each player's program plays the held-out games too."""

    def __init__(
        self, game: Game, policy: Policy, referee: Policy, layouts: Layout, families: int, games: int, generations: int
    ) -> None:
        self.players = [GameFitness(game, player, games, Trial(opening=_on_mazes)) for player in (policy, referee)]
        self.layouts, self.families, self.games_each = layouts, families, games
        all_games = 2 * len(layouts.floor) * games
        super().__init__(devices.job_mesh(), generations, all_games, all_games * game.max_turns)

    def identity(self) -> dict[str, Any]:
        identity: dict[str, Any] = {"population": len(self.layouts.floor), "finalists": self.families}
        for role, fitness in zip(("policy", "referee"), self.players, strict=True):
            identity[role] = {"name": fitness.policy.name, "weights": fitness.policy.fingerprint()}
            identity[role] |= fitness.policy.settings
        first_mazes = zlib.crc32(b"".join(np.asarray(leaf).tobytes() for leaf in self.layouts))
        return identity | {"games": self.games_each, "first mazes": first_mazes}

    def init(self, seed: int) -> SearchState:
        keys = jnp.stack([root_key(seed, Purpose.OPTIMISER), root_key(seed, Purpose.TUNING)])
        return SearchState(None, jax.random.key_data(keys), Population.untested(self.layouts), best=None)

    def compile(self, state: SearchState) -> Callable[..., Any]:
        for player in self.players:
            player.chunked(self.layouts, self.games_each).compile(root_key(0, Purpose.TUNING))
        return self.from_host(self.generation)

    def wins(self, layouts: Layout, key: Key[Array, ""], games: int) -> list[Bool[np.ndarray, "mazes games"]]:
        """The policy's and the referee's, in the same games on each maze."""
        return [player.each_game(layouts, key, games).astype(bool) for player in self.players]

    def generation(self, state: SearchState) -> tuple[SearchState, Int[np.ndarray, " mazes"]]:
        """Breeds a population, unless it is the first, and tests it. Each maze scores its regret in these games."""
        state = jax.device_get(state)
        population, number, games = state.algorithm, state.generation, self.games_each
        breeding_key, games_key = (jax.random.fold_in(key, number) for key in typed_keys(state.key_data))
        if number:
            population = jax.device_get(breed(population, breeding_key, self.families))
        won, referee_won = self.wins(population.layouts, games_key, games)
        regret = referee_won.sum(1, np.int32) - won.sum(1, np.int32)
        population = population._replace(regret=population.regret + regret, games=population.games + games)
        if not number:
            population = deal(population, self.families)
        return state._replace(algorithm=population, generation=number + 1), regret

    def log(self, scored: Int[np.ndarray, " mazes"]) -> list[float]:
        return [scored.max() / self.games_each, scored.mean() / self.games_each]

    def answer(self, state: SearchState) -> Layout:
        """Each family's best maze."""
        return take(state.algorithm.layouts, np.asarray(state.algorithm.ranked(self.families))[:, 0])
