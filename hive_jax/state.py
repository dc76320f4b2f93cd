"""The state of one hive game, and the rules that both the game and the hero's search apply to it.

These functions broadcast, so the search runs them on whole plies of its tree at once.
"""

from functools import reduce
from operator import or_
from typing import NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt8

from hive_jax.maps import CELLS, Board, Cell
from hive_jax.rules import Rules

ACTIONS = ("NORTH", "EAST", "SOUTH", "WEST", "FIRE", "INTERACT")
FIRE, INTERACT = 4, 5
STEPS = ("NORTH", "EAST", "SOUTH", "WEST", "STAY")  # a monster's
STAY = 4
FAR = 99  # the distance to a dead monster


class Monster(NamedTuple):
    cell: Cell
    health: Int[Array, "..."]

    @property
    def alive(self) -> Bool[Array, "..."]:
        return self.health > 0

    def distance(self, cell: Cell) -> Int[Array, "..."]:
        return jnp.where(self.alive, self.cell.distance(cell), FAR)


class Fight(NamedTuple):
    """The hero and the monsters. A dead monster keeps its last cell."""

    hero: Cell
    hp: Int[Array, "..."]
    ammo: Int[Array, "..."]
    has_gem: Bool[Array, "..."]
    monsters: tuple[Monster, ...]

    @property
    def monster_health(self) -> Int[Array, "..."]:
        return reduce(jnp.add, (monster.health for monster in self.monsters))

    def nearest_monster(self) -> Int[Array, "..."]:
        return reduce(jnp.minimum, (monster.distance(self.hero) for monster in self.monsters))

    def has_monster_on(self, cell: Cell, besides: int | None = None) -> Bool[Array, "..."]:
        others = (monster for index, monster in enumerate(self.monsters) if index != besides)
        return reduce(or_, (monster.distance(cell) == 0 for monster in others), jnp.bool(False))

    def escaped(self, board: Board) -> Bool[Array, "..."]:
        return self.has_gem & (self.hero.distance(board.exit) == 0)


class Memory(NamedTuple):
    """What the swarm has learned of the board.

    Attributes:
        explored: the cells that a monster has had in view.
        found_gem: a monster has seen the gem lying on its cell.
        gem_taken: a monster has seen that cell empty since, or the hero with the gem.
    """

    explored: Bool[Array, "100"]
    found_gem: Bool[Array, ""]
    gem_taken: Bool[Array, ""]

    @classmethod
    def blank(cls) -> Self:
        return cls(jnp.zeros(CELLS, bool), jnp.bool(False), jnp.bool(False))


class HiveState(NamedTuple):
    """One game.

    Attributes:
        visits: how many turns the hero has ended on each cell, and 1 for its start.
        target: where the swarm last saw the hero; it means nothing unless `has_target`.
        swarm_weights: pursuit, separation and aggression in whole hundredths.
        turn: the turns played so far.
        invalid: whether the last action was illegal.
        memory: None in `HiveGame`, whose weighted swarm needs only the target.
    """

    board: Board
    fight: Fight
    visits: UInt8[Array, "100"]
    target: Cell
    has_target: Bool[Array, ""]
    swarm_weights: Int[Array, "3"]
    turn: Int[Array, ""]
    won: Bool[Array, ""]
    invalid: Bool[Array, ""]
    reward: Float[Array, ""]
    terminated: Bool[Array, ""]
    truncated: Bool[Array, ""]
    memory: Memory | None = None


def hero_tries(
    rules: Rules, board: Board, fight: Fight, action: Int[ArrayLike, "..."]
) -> tuple[Fight, Bool[Array, "..."]]:
    """What an action would do, and whether it is legal."""
    hero = fight.hero.towards(action)
    fires, interacts = jnp.equal(action, FIRE), jnp.equal(action, INTERACT)
    can_move = (
        jnp.greater_equal(action, 0) & jnp.less(action, FIRE) & board.is_floor(hero) & ~fight.has_monster_on(hero)
    )
    nearest = fight.nearest_monster()
    can_fire = fires & (fight.ammo > 0) & (nearest <= rules.range)

    monsters, in_flight = [], fires
    for monster in fight.monsters:
        is_nearest = monster.distance(fight.hero) == nearest
        monsters.append(monster._replace(health=monster.health - (in_flight & is_nearest)))
        in_flight &= ~is_nearest
    has_gem = fight.has_gem | (interacts & (fight.hero.distance(board.gem) == 0))
    return Fight(hero, fight.hp, fight.ammo - fires, has_gem, tuple(monsters)), can_move | can_fire | interacts


def monster_tries(
    rules: Rules, board: Board, fight: Fight, index: int, direction: Int[ArrayLike, "..."]
) -> tuple[Fight, Bool[Array, "..."]]:
    """What one monster's step and strike would do, and whether the step is legal. The dead can only stay."""
    monster = fight.monsters[index]
    moved = monster._replace(cell=monster.cell.towards(direction))
    distance = moved.distance(fight.hero)
    is_free = board.is_floor(moved.cell) & (distance > 0) & ~fight.has_monster_on(moved.cell, besides=index)
    after = fight._replace(
        monsters=(*fight.monsters[:index], moved, *fight.monsters[index + 1 :]),
        hp=jnp.where(distance == 1, fight.hp - rules.damage, fight.hp),
    )
    return after, (is_free & monster.alive) | jnp.equal(direction, STAY)


def swarm_has_won(rules: Rules, state: HiveState) -> Bool[Array, ""]:
    return state.terminated & ~state.won if rules.zero_sum else state.fight.hp <= 0


def one_visit(cell: Cell) -> UInt8[Array, "100"]:
    return (jnp.arange(CELLS, dtype=jnp.uint8) == cell.flat.astype(jnp.uint8)).astype(jnp.uint8)


def in_view(rules: Rules, fight: Fight) -> Fight:
    """The fight as the hero sees it: a monster in the fog counts as dead."""
    monsters = (
        m._replace(health=jnp.where(m.distance(fight.hero) <= rules.vision, m.health, 0)) for m in fight.monsters
    )
    return fight._replace(monsters=tuple(monsters))
