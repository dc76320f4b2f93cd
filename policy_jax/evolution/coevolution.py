"""Two searches in one program, each of which is scored against the other's answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int, Key, PyTree

from policy_jax.batching import select
from policy_jax.evolution.algorithms import Genes, Stop
from policy_jax.evolution.fitness import PopulationFitness, Scores, Totals, on_mesh
from policy_jax.evolution.search import Search, SearchState, generations_per_call
from policy_jax.loops import scan_first

FitnessAgainst = Callable[[PyTree], PopulationFitness]
"""A side's fitness against the other side's weights, which are traced."""


class _Side(NamedTuple):
    """`rivals` are answers of the other side: its latest, and then a sample of all those so far."""

    state: SearchState
    rivals: Float[Array, "rivals genes"]


@dataclass
class _AgainstEach(PopulationFitness):
    """The mean fitness over some rivals, on other games against each."""

    against: FitnessAgainst
    rivals: PyTree
    one: PopulationFitness

    def totals(self, population: PyTree, key: Key[Array, ""], mesh: Mesh) -> Totals:
        def against_one(numbered: tuple[Int[Array, ""], PyTree]) -> Totals:
            return self.against(numbered[1]).totals(population, jax.random.fold_in(key, numbered[0]), mesh)

        return jax.lax.map(against_one, (jnp.arange(self._count), self.rivals)).sum(0)

    def scores(self, totals: Totals) -> Scores:
        return self.one.scores(totals) / self._count

    @property
    def _count(self) -> int:
        return len(jax.tree.leaves(self.rivals)[0])


def remember(rivals: Float[Array, "rivals genes"], latest: Genes, seen: Array, key: Key[Array, ""]) -> Array:
    """Puts `latest` first. Each other place holds any of the `seen` answers so far with equal chance."""
    is_replaced = (jax.random.randint(key, (len(rivals),), 0, seen) == 0).at[0].set(True)
    return jnp.where(is_replaced[:, None], latest[None], rivals)


class Coevolution:
    """What `run_search` drives in place of one `Search`. Both sides take a generation at once, and stop together.

    Meeting past answers too keeps a side from forgetting how to beat them, which would let the two go in circles.
    """

    history_columns = 4  # each side's two

    def __init__(self, searches: Sequence[Search], against: Sequence[FitnessAgainst], rivals: int) -> None:
        self.searches, self.against, self.rivals = searches, against, rivals
        self.settings, self.mesh = searches[0].settings, searches[0].mesh
        games = rivals * sum(search.settings.population * search.fitness.games for search in searches)
        self.generations_per_call = generations_per_call(self.mesh, games, self.settings.generations)
        self.generations = on_mesh(self._generations, self.mesh)

    def identity(self) -> dict[str, Any]:
        return self.searches[0].identity() | {"rivals": self.rivals, "the other side": self.searches[1].identity()}

    def init(self, seed: int = 0) -> SearchState:
        states = [search.init(seed, stream=1 + side) for side, search in enumerate(self.searches)]
        # The spaces may be infinite, so they are kept out of what is checked and saved.
        sides = [
            _Side(state._replace(space=None), jnp.tile(other.best[None], (self.rivals, 1)))  # type: ignore[arg-type]
            for state, other in zip(states, states[::-1], strict=True)
        ]
        spaces, bests = zip(*((state.space, state.best) for state in states), strict=True)
        return self.searches[0].init(seed)._replace(space=spaces, algorithm=sides, best=bests)  # type: ignore[arg-type]

    def unravel(self, bests: Sequence[Genes]) -> list[PyTree]:
        return [search.unravel(best) for search, best in zip(self.searches, bests, strict=True)]

    def history(self, totals: Sequence[Totals]) -> Float[np.ndarray, "generations 4"]:
        return np.hstack([search.history(own) for search, own in zip(self.searches, totals, strict=True)]) / self.rivals

    def _generations(self, state: SearchState, count: Int[Array, ""]) -> tuple[SearchState, list[Totals]]:
        return scan_first(count, lambda state, _: self._generation(state), state, jnp.arange(self.generations_per_call))

    def _generation(self, state: SearchState) -> tuple[SearchState, list[Totals]]:
        states, totals = [], []
        for number, (search, side) in enumerate(zip(self.searches, state.algorithm, strict=True)):
            rivals = jax.vmap(self.searches[1 - number].unravel)(side.rivals)
            fitness = _AgainstEach(self.against[number], rivals, search.fitness)
            after, own_totals = search.generation(side.state._replace(space=state.space[number]), fitness)
            states.append(after._replace(space=None))  # type: ignore[arg-type]
            totals.append(own_totals)

        generation = jnp.minimum(*(own.generation for own in states))  # a side stays behind if its fitness is all NaN
        keys = jax.random.split(jax.random.fold_in(jax.random.wrap_key_data(state.key_data[0]), generation))
        sides = [
            _Side(own, remember(side.rivals, other.best, generation + 1, key))
            for own, other, side, key in zip(states, states[::-1], state.algorithm, keys, strict=True)
        ]
        after = state._replace(
            algorithm=sides,
            best=tuple(own.best for own in states),  # type: ignore[arg-type]
            generation=generation,
            stop=jnp.maximum(*(own.stop for own in states)),
        )
        return select((state.stop == Stop.NONE) & (generation > state.generation), after, state), totals
