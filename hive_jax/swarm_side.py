"""What the swarm, as one mind, sees and remembers, may do, and plays for."""

from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Key

from hive_jax import features, observation
from hive_jax.maps import CELLS, SIZE, Cell, every_cell, make_board
from hive_jax.rules import Rules
from hive_jax.state import STEPS, HiveState, Memory, one_visit, swarm_has_won
from hive_jax.swarm import is_spotted, sees
from mousehive_core.errors import UserError
from mousehive_core.grammar import Grammar
from policy_jax.batching import select
from policy_jax.checks import check_one_game, one_key
from policy_jax.game import Features, Game, Outcome
from policy_jax.grid import bitboard

HERO, TARGET, GEM, EXIT, WALLS, EXPLORED, MONSTERS, HP, AMMO, GEM_TAKEN, TURN, FIRST_MONSTER = range(12)


def _memory(state: HiveState) -> Memory:
    check_one_game(state)
    if state.memory is None:
        raise UserError("this state is of the hero's plain game, which keeps no memory for the swarm")
    return state.memory


def _at(cell: Cell) -> Bool[Array, "100"]:
    return every_cell().flat == cell.flat


@lru_cache
def _one_step_each(monsters: int) -> Grammar:
    return Grammar(np.zeros((1, len(STEPS)), np.int8), np.ones((monsters, len(STEPS)), bool))


@dataclass(frozen=True)
class SwarmSide:
    """An action is a step for each monster. Unless the game is zero-sum, the score is the turns left at a victory."""

    hero_game: Game

    name: ClassVar[str] = "swarm"
    endings: ClassVar[tuple[str, ...]] = ("victory", "defeat", "timeout")
    opponent_rules: ClassVar[tuple[str, ...]] = ("swarm_weights",)
    added_rules: ClassVar[tuple[str, ...]] = ("zero_sum",)

    @property
    def rules(self) -> Rules:
        return self.hero_game.rules

    @property
    def grammar(self) -> Grammar:
        return _one_step_each(len(self.rules.layout.monsters))

    @property
    def max_turns(self) -> int:
        return self.rules.max_turns

    @property
    def channels(self) -> int:
        return FIRST_MONSTER + len(self.rules.layout.monsters)

    def observe(self, state: HiveState) -> Float[Array, "10 10 channels"]:
        """The swarm knows the hero's HP and ammo, since it dealt every strike and took every shot."""
        memory, fight, board = _memory(state), state.fight, state.board
        planes = (
            _at(fight.hero) & is_spotted(self.rules, fight),
            _at(state.target) & state.has_target,
            _at(board.gem) & memory.found_gem & ~memory.gem_taken,
            _at(board.exit) & memory.explored,
            ~bitboard.unpack(board.floor, CELLS) & memory.explored,
            memory.explored,
            sum(_at(monster.cell) * monster.health for monster in fight.monsters) / self.rules.monster_health,
            fight.hp / self.rules.hp,
            fight.ammo / max(self.rules.ammo, 1),
            memory.gem_taken,
            state.turn / self.rules.max_turns,
            *(_at(monster.cell) & monster.alive for monster in fight.monsters),
        )
        return jnp.stack(jnp.broadcast_arrays(*planes), -1, dtype=jnp.float32).reshape(SIZE, SIZE, -1)

    def observation_bounds(self) -> tuple[Float[np.ndarray, " channels"], Float[np.ndarray, " channels"]]:
        low, high = np.zeros(self.channels), np.ones(self.channels)
        low[HP] = observation.bounds(self.rules)[0][observation.HP]
        return low, high

    def legal_actions(self, state: HiveState) -> Bool[Array, "*monsters 5"]:
        """Every step is legal, since a monster whose step is blocked stays."""
        check_one_game(state)
        return jnp.ones(self.grammar.allowed_at.squeeze().shape, bool)

    def outcome(self, state: HiveState) -> Outcome:
        won = swarm_has_won(self.rules, state)
        score = won.astype(jnp.int32) - state.won if self.rules.zero_sum else won * (self.max_turns - state.turn)
        ending = jnp.select([state.fight.hp <= 0, state.won], [0, 1], 2).astype(jnp.int32)
        has_moved = state.terminated & ~state.won  # in this turn
        return Outcome(won, score, state.turn - 1 + has_moved, ending)

    def features(self) -> Features:
        """The picture as seen from each monster."""
        members = list(range(FIRST_MONSTER, self.channels))
        radii = {TARGET: 5, WALLS: 4, MONSTERS: 3, EXIT: 2, GEM: 2, HP: 0, AMMO: 0, GEM_TAKEN: 0, TURN: 0}
        tables = {
            "members": features.planes(members, self.channels),
            "anchors": features.planes([HERO, TARGET, GEM, EXIT, *members], self.channels),
            "window": features.window(features.window_entries(radii), self.channels, WALLS),
            "bearings": features.bearings(),
        }
        return Features(tables)

    def progress(self, state: HiveState) -> dict[str, Array]:
        """The hero's measures, and the living monsters' mean distance to it."""
        fight = state.fight
        total = sum(monster.alive * monster.cell.distance(fight.hero) for monster in fight.monsters)
        living = sum(monster.alive.astype(jnp.float32) for monster in fight.monsters)
        return self.hero_game.progress(state) | {"distance": total / jnp.maximum(living, 1)}

    def imagine(self, state: HiveState, key: Key[Array, ""]) -> HiveState:
        """A state with the same observation. A new board supplies what is unexplored; an unseen hero is anywhere."""
        memory, fight, board = _memory(state), state.fight, state.board
        board_key, *keys = jax.random.split(one_key(key), 4)
        other, unexplored = self.rules.board(board_key), ~memory.explored
        floor = jnp.where(memory.explored, bitboard.unpack(board.floor, CELLS), bitboard.unpack(other.floor, CELLS))

        def guess(key: Key[Array, ""], possible: Bool[Array, "100"], likely: Bool[Array, "100"]) -> Cell:
            scores = jax.random.uniform(key, (CELLS,), jnp.float32) + (4 * possible + 2 * likely + floor)
            return Cell.of(divmod(scores.argmax(), SIZE))

        gem = select(memory.found_gem & ~memory.gem_taken, board.gem, guess(keys[0], unexplored, _at(other.gem)))
        found_exit = (_at(board.exit) & memory.explored).any()
        exit = select(found_exit, board.exit, guess(keys[1], unexplored, _at(other.exit)))
        could_hide = ~sees(self.rules, fight, every_cell()) & (floor | unexplored)
        hero = select(is_spotted(self.rules, fight), fight.hero, guess(keys[2], could_hide, floor))
        # A gem that is nowhere to be found has been taken.
        has_gem = memory.gem_taken | (~memory.found_gem & ~unexplored.any())
        floor |= (_at(gem) | _at(exit) | _at(hero)) & unexplored
        return state._replace(
            board=make_board(floor, gem, exit),
            fight=fight._replace(hero=hero, has_gem=has_gem),
            visits=one_visit(hero),
            target=select(state.has_target, state.target, hero),
        )
