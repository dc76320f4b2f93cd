"""Swarms that follow a simple plan. They read only the swarm's observation, and take unexplored cells for floor."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int, Key

from hive_jax import swarm_side
from hive_jax.maps import CELLS, SIZE, Cell, every_cell
from hive_jax.policies.baselines import swarms_own
from hive_jax.rules import Rules
from hive_jax.state import STAY, HiveState
from hive_jax.swarm import DIRECTIONS
from policy_jax.game import Game
from policy_jax.grid import bitboard
from policy_jax.policy import Policy

NO_WAY = 2 * CELLS  # longer than any path


class _Seen(NamedTuple):
    """The observation, as a mask of the cells for each thing in it."""

    hero: Bool[Array, "100"]
    target: Bool[Array, "100"]
    gem: Bool[Array, "100"]
    exit: Bool[Array, "100"]
    walls: Bool[Array, "100"]
    explored: Bool[Array, "100"]
    is_gem_taken: Bool[Array, ""]
    monsters: Bool[Array, "monsters 100"]

    @classmethod
    def of(cls, observation: Float[Array, "10 10 channels"]) -> "_Seen":
        planes = observation.reshape(CELLS, -1).T > 0
        return cls(
            hero=planes[swarm_side.HERO],
            target=planes[swarm_side.TARGET],
            gem=planes[swarm_side.GEM],
            exit=planes[swarm_side.EXIT],
            walls=planes[swarm_side.WALLS],
            explored=planes[swarm_side.EXPLORED],
            is_gem_taken=planes[swarm_side.GEM_TAKEN, 0],
            monsters=planes[swarm_side.FIRST_MONSTER :],
        )

    def find(self, thing: Bool[Array, "100"], corner: tuple[int, int]) -> Int[Array, ""]:
        """A thing's cell or, until it is found, the unexplored cell nearest to a corner."""
        to_corner = jnp.where(self.explored, NO_WAY, every_cell().distance(Cell.of(corner)))
        return jnp.where(thing.any(), thing.argmax(), to_corner.argmin())

    @property
    def way_out(self) -> Int[Array, ""]:
        return self.find(self.exit, (SIZE - 1, SIZE - 1))

    def steps_to(self, goal: Int[Array, ""]) -> Int[Array, "100"]:
        steps = bitboard.path_lengths(bitboard.pack(~self.walls.reshape(SIZE, SIZE)), goal, SIZE).astype(jnp.int32)
        return jnp.where((steps == 0) & (jnp.arange(CELLS) != goal), NO_WAY, steps)


# A plan gives each cell a cost, and each monster steps to the cheapest cell within its reach.
Plan = Callable[[Rules, _Seen], Int[Array, "100"]]


def _camping(_: Rules, seen: _Seen) -> Int[Array, "100"]:
    return seen.steps_to(seen.way_out)


def _guarding(_: Rules, seen: _Seen) -> Int[Array, "100"]:
    is_gone = seen.is_gem_taken | (seen.explored.all() & ~seen.gem.any())
    chase = jnp.where(seen.target.any(), seen.target.argmax(), seen.way_out)
    return seen.steps_to(jnp.where(is_gone, chase, seen.find(seen.gem, (0, SIZE - 1))))


def _ambushing(rules: Rules, seen: _Seen) -> Int[Array, "100"]:
    hero, is_spotted, living = seen.hero.argmax(), seen.hero.any(), seen.monsters.any(0)
    steps = seen.steps_to(jnp.where(is_spotted, hero, seen.way_out))
    in_range = every_cell().distance(Cell.of(divmod(hero, SIZE))) <= rules.range
    have_gathered = jnp.where(living, steps, 0).max() <= rules.range + 2
    waits = is_spotted & ~have_gathered & ~(living & in_range).any()
    return jnp.where(waits & in_range, NO_WAY, steps)


def _steps(rules: Rules, plan: Plan, observation: Float[Array, "10 10 channels"], key: Key[Array, ""]) -> Array:
    """Each monster in order takes its cheapest step onto a free cell. Chance breaks ties."""
    seen = _Seen.of(observation)
    costs, taken, directions = plan(rules, seen), seen.walls | seen.hero | seen.monsters.any(0), []
    noise = jax.random.uniform(key, (len(seen.monsters), len(DIRECTIONS)), jnp.float32)
    for monster, ties in zip(seen.monsters, noise, strict=True):
        reached = Cell.of(divmod(monster.argmax(), SIZE)).towards(DIRECTIONS)
        on_grid = (jnp.minimum(*reached) >= 0) & (jnp.maximum(*reached) < SIZE)
        is_free = (on_grid & ~taken[reached.flat] & monster.any()) | (DIRECTIONS == STAY)
        direction = jnp.where(is_free, costs[reached.flat] + ties, jnp.inf).argmin()
        taken = (taken & ~monster) | (monster.any() & (jnp.arange(CELLS) == reached.flat[direction]))
        directions.append(direction)
    return jnp.stack(directions).astype(jnp.int32)


def _act(
    plan: Plan, game: Game, _: None, states: HiveState, keys: Key[Array, " games"]
) -> Int[Array, "games monsters"]:
    return jax.vmap(partial(_steps, game.rules, plan))(jax.vmap(game.observe)(states), keys)


def _following(plan: Plan, name: str, game: Any) -> Policy:
    own = swarms_own(game)
    return Policy(Partial(_act, plan, own), None, name, "observation", game=own)


def camper(game: Game) -> Policy:
    """Walks to the exit, and stays on and around it."""
    return _following(_camping, "camper", game)


def guard(game: Game) -> Policy:
    """Stands on and around the gem. Once that is taken it chases the hero, or else goes to the exit."""
    return _following(_guarding, "guard", game)


def ambush(game: Game) -> Policy:
    """Waits at the exit. When it sees the hero it gathers just out of range, and then all attack together."""
    return _following(_ambushing, "ambush", game)
