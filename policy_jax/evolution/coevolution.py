"""Two searches in one program, each of which is scored against the other's answers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key, PyTree

from mousehive_core.errors import UserError
from policy_jax.batching import select
from policy_jax.evolution.algorithms import Genes
from policy_jax.evolution.engine import Search
from policy_jax.evolution.fitness import MAX_GAMES_EACH, PopulationFitness, Totals
from policy_jax.evolution.search import WeightSearch
from policy_jax.evolution.state import SearchState, Stop

FitnessAgainst = Callable[[PyTree], PopulationFitness]
"""A side's fitness against the other side's weights, which are traced."""


class _Side(NamedTuple):
    """`rivals` are answers of the other side: its latest, and then a sample of all those so far."""

    state: SearchState
    rivals: Float[Array, "rivals genes"]


def remember(rivals: Float[Array, "rivals genes"], latest: Genes, seen: Array, key: Key[Array, ""]) -> Array:
    """Puts `latest` first. Each other place holds any of the `seen` answers so far with equal chance."""
    is_replaced = (jax.random.randint(key, (len(rivals),), 0, seen) == 0).at[0].set(True)
    return jnp.where(is_replaced[:, None], latest[None], rivals)


class Coevolution(Search):
    """Both sides take a generation at once, and stop together.

    Meeting past answers too keeps a side from forgetting how to beat them, which would let the two go in circles.
    """

    history_columns = 4  # each side's two

    def __init__(self, searches: Sequence[WeightSearch], against: Sequence[FitnessAgainst], rivals: int) -> None:
        self.searches, self.against, self.rivals = searches, against, rivals
        own, other = searches
        if rivals * max(own.fitness.games, other.fitness.games) > MAX_GAMES_EACH:
            raise UserError(f"games x rivals is past the limit of {MAX_GAMES_EACH:,} games for an individual")
        games, turns = rivals * (own.games + other.games), rivals * (own.turns + other.turns)
        super().__init__(own.mesh, own.generations, games, turns)

    def identity(self) -> dict[str, Any]:
        return self.searches[0].identity() | {"rivals": self.rivals, "the other side": self.searches[1].identity()}

    def init(self, seed: int) -> SearchState:
        states = [search.init(seed, stream=1 + side) for side, search in enumerate(self.searches)]
        # The spaces may be infinite, so they are kept out of what is checked and saved.
        sides = [
            _Side(state._replace(space=None), jnp.tile(other.best[None], (self.rivals, 1)))
            for state, other in zip(states, states[::-1], strict=True)
        ]
        spaces, bests = [state.space for state in states], [state.best for state in states]
        return SearchState(spaces, self.searches[0].init(seed).key_data, sides, bests)

    def _side_generation(self, number: int, state: SearchState, rivals: Array) -> tuple[SearchState, Totals]:
        """The fitness is the mean over the rivals, on other games against each."""
        search, other = self.searches[number], self.searches[1 - number]
        population, key = search.ask(state)

        def against_one(rival: Int[Array, ""]) -> Totals:
            fitness = self.against[number](other.unravel(rivals[rival]))
            return fitness.totals(population, jax.random.fold_in(key, rival), self.mesh)

        totals = jax.lax.map(against_one, jnp.arange(self.rivals)).sum(0)
        return search.tell(state, search.fitness.scores(totals) / self.rivals), totals

    def generation(self, state: SearchState) -> tuple[SearchState, list[Totals]]:
        states, totals = [], []
        for number, (side, space) in enumerate(zip(state.algorithm, state.space, strict=True)):
            after, own_totals = self._side_generation(number, side.state._replace(space=space), side.rivals)
            states.append(after._replace(space=None))
            totals.append(own_totals)

        generation = jnp.minimum(*(own.generation for own in states))  # a side stays behind if its fitness is all NaN
        keys = jax.random.split(jax.random.fold_in(jax.random.wrap_key_data(state.key_data[0]), generation))
        sides = [
            _Side(own, remember(side.rivals, other.best, generation + 1, key))
            for own, other, side, key in zip(states, states[::-1], state.algorithm, keys, strict=True)
        ]
        stop = jnp.maximum(*(own.stop for own in states))
        after = state._replace(algorithm=sides, best=[own.best for own in states], generation=generation, stop=stop)
        return select((state.stop == Stop.NONE) & (generation > state.generation), after, state), totals

    def log(self, scored: Sequence[Totals]) -> list[float]:
        rows = [search.log(totals) for search, totals in zip(self.searches, scored, strict=True)]
        return list(np.ravel(rows) / self.rivals)

    def answer(self, state: SearchState) -> list[PyTree]:
        return [search.unravel(best) for search, best in zip(self.searches, state.best, strict=True)]
