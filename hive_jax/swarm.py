"""The hive mind: what the monsters know together, and how each picks its step."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key

from hive_jax.maps import Board, Cell, every_cell
from hive_jax.rules import Rules
from hive_jax.state import STAY, Fight, HiveState, Memory, monster_tries
from policy_jax.batching import select
from policy_jax.devices import fusion_barrier
from policy_jax.randomness import random_word

PERSONAL_SPACE = 5  # monsters nearer than this push each other away
DIRECTIONS = np.arange(STAY + 1, dtype=np.int32)


def hundredths(weights: Float[ArrayLike, "... 3"] | tuple[float, ...]) -> Int[Array, "... 3"]:
    """Weights as the game uses them. Typed numbers are rounded in float64, and halves go to even."""
    if isinstance(weights, jax.Array):
        return jnp.round(weights.astype(jnp.float32) * 100).astype(jnp.int32)
    return jnp.asarray(np.round(np.asarray(weights, np.float64) * 100), jnp.int32)


def sees(rules: Rules, fight: Fight, cell: Cell) -> Bool[Array, "..."]:
    """Whether any living monster has the cell in view."""
    return reduce(jnp.minimum, (monster.distance(cell) for monster in fight.monsters)) <= rules.monster_vision


def is_spotted(rules: Rules, fight: Fight) -> Bool[Array, ""]:
    return sees(rules, fight, fight.hero)


def perceive(rules: Rules, state: HiveState) -> HiveState:
    """One monster's sighting is everyone's target, until a monster gets there and finds nobody."""
    spotted = is_spotted(rules, state.fight)
    return state._replace(
        target=select(spotted, state.fight.hero, state.target),
        has_target=spotted | (state.has_target & ~state.fight.has_monster_on(state.target)),
        memory=None if state.memory is None else _remember(rules, state.memory, state.board, state.fight),
    )


def _remember(rules: Rules, memory: Memory, board: Board, fight: Fight) -> Memory:
    sees_gem_cell = sees(rules, fight, board.gem)
    would_notice = is_spotted(rules, fight) | (memory.found_gem & sees_gem_cell)
    return Memory(
        explored=memory.explored | sees(rules, fight, every_cell()),
        found_gem=memory.found_gem | (sees_gem_cell & ~fight.has_gem),
        gem_taken=memory.gem_taken | (would_notice & fight.has_gem),
    )


def utility(state: HiveState, fight: Fight, index: int) -> Int[Array, "..."]:
    """What monster `index` thinks of standing where it does in `fight`."""
    cell = fight.monsters[index].cell
    to_target = cell.distance(state.target)
    pursuit = jnp.where(state.has_target, -to_target, 0)
    others = (monster for other, monster in enumerate(fight.monsters) if other != index)
    separation = -sum(jnp.maximum(0, PERSONAL_SPACE - monster.distance(cell)) ** 2 for monster in others)
    aggression = state.has_target & (to_target <= 1)
    weights = state.swarm_weights
    return weights[0] * pursuit + weights[1] * separation + weights[2] * aggression


def tie_breaks(rules: Rules, key: Key[Array, ""]) -> Int[Array, " monsters"]:
    word = random_word(key).astype(jnp.int32)
    return (word >> 2 * jnp.arange(len(rules.layout.monsters), dtype=jnp.int32)) & 3


def swarm_acts(rules: Rules, state: HiveState, draws: Int[Array, " monsters"]) -> tuple[Fight, Int[Array, " monsters"]]:
    """Each monster in turn takes its best step; a draw says which direction wins a tie. Also gives the steps."""
    fight, directions = state.fight, []
    for index in range(len(fight.monsters)):
        tried, legal = monster_tries(rules, state.board, fight, index, DIRECTIONS)
        # A step's place in the tie's order goes in the low bits, so that a plain maximum finds the step.
        order = jnp.where(DIRECTIONS == STAY, STAY, (DIRECTIONS - draws[index]) & 3)
        scores = jnp.where(legal, utility(state, tried, index) * 8 - order, np.iinfo(np.int32).min)
        best = -fusion_barrier(scores.max()) & 7
        direction = jnp.where(best == STAY, STAY, (draws[index] + best) & 3)
        fight = monster_tries(rules, state.board, fight, index, direction)[0]
        directions.append(direction)
    return fight, jnp.stack(directions)


def swarm_obeys(rules: Rules, state: HiveState, directions: Int[Array, " monsters"]) -> Fight:
    """Each monster in turn takes the step that it is given, or stays if that is blocked. Either way it strikes."""
    fight = state.fight
    for index in range(len(fight.monsters)):
        _, legal = monster_tries(rules, state.board, fight, index, directions[index])
        direction = fusion_barrier(jnp.where(legal, directions[index], STAY))
        fight = monster_tries(rules, state.board, fight, index, direction)[0]
    return fight
