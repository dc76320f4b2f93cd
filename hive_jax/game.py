"""The hive game: what one turn does."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key

from hive_jax import features, observation
from hive_jax.maps import CELLS, Board, Cell, make_board, random_board
from hive_jax.rules import RANDOM_MAPS, Rules
from hive_jax.state import ACTIONS, Fight, HiveState, Monster, hero_tries, in_view
from hive_jax.swarm import hundredths, perceive, swarm_acts
from mousehive_core.grammar import Grammar
from policy_jax.batching import select
from policy_jax.checks import check_one_game, check_shape, one_key, one_token
from policy_jax.devices import fusion_barrier
from policy_jax.game import Features, Game, Outcome
from policy_jax.randomness import random_word


@dataclass(frozen=True)
class HiveGame(Game, core="play"):
    rules: Rules = RANDOM_MAPS

    name: ClassVar[str] = "hive"
    endings: ClassVar[tuple[str, ...]] = ("victory", "defeat", "timeout")
    grammar: ClassVar[Grammar] = Grammar.single_choice(len(ACTIONS))
    can_truncate: ClassVar[bool] = False
    opponent_rules: ClassVar[tuple[str, ...]] = ("swarm_weights",)

    @property
    def max_turns(self) -> int:
        return self.rules.max_turns

    def init(self, key: Key[Array, ""], swarm_weights: Float[ArrayLike, "3"] | None = None) -> HiveState:
        """A new game. `swarm_weights` replaces the rules' own, and may be traced."""
        layout, key = self.rules.layout, one_key(key)
        if self.rules.map is None:
            board = random_board(key, (layout.hero, *layout.monsters))
        else:
            board = make_board(layout.floor, Cell.of(layout.gem), Cell.of(layout.exit))
        return self.start(board, swarm_weights)

    def start(self, board: Board, swarm_weights: Float[ArrayLike, "3"] | None = None) -> HiveState:
        """The deterministic core of `init`."""
        rules, false = self.rules, jnp.bool(False)
        hero = Cell.of(rules.layout.hero)
        monsters = tuple(Monster(Cell.of(place), jnp.int16(rules.monster_health)) for place in rules.layout.monsters)
        weights = hundredths(rules.swarm_weights if swarm_weights is None else swarm_weights)
        check_shape(weights, (3,), "the swarm has 3 weights")
        return HiveState(
            board=board,
            fight=Fight(hero, jnp.int16(rules.hp), jnp.int16(rules.ammo), false, monsters),
            visits=_one_visit(hero),
            target=hero,
            has_target=false,
            swarm_weights=weights,
            turn=jnp.int32(0),
            won=false,
            invalid=false,
            reward=jnp.float32(0),
            terminated=false,
            truncated=false,
        )

    @jax.jit(static_argnums=0)
    def step(self, state: HiveState, action: Int[ArrayLike, "1"], key: Key[Array, ""]) -> HiveState:
        """Plays one turn. An illegal action changes nothing, uses the turn and sets `invalid`."""
        return self.play(state, action, self.draw(key))

    def draw(self, key: Key[Array, ""]) -> Int[Array, " monsters"]:
        word = random_word(key).astype(jnp.int32)
        return (word >> 2 * jnp.arange(len(self.rules.layout.monsters), dtype=jnp.int32)) & 3

    def play(self, state: HiveState, action: Int[ArrayLike, "1"], draws: Int[Array, " monsters"]) -> HiveState:
        """The deterministic core of `step`."""
        check_one_game(state)
        rules = self.rules
        tried, legal = hero_tries(rules, state.board, state.fight, one_token(action))
        fight = fusion_barrier(select(legal, tried, state.fight))
        acted = state._replace(fight=fight, visits=state.visits + _one_visit(fight.hero), turn=state.turn + 1)
        won = fight.escaped(state.board)

        hunted = perceive(rules, acted)
        hunted = hunted._replace(fight=swarm_acts(rules, hunted, draws))
        lost = ~won & (hunted.fight.hp <= 0)

        return select(won, acted, hunted)._replace(
            won=won,
            invalid=~legal,
            reward=won.astype(jnp.float32) - lost,
            terminated=won | lost | (acted.turn >= rules.max_turns),
        )

    def legal_actions(self, state: HiveState) -> Bool[Array, "6"]:
        check_one_game(state)
        return hero_tries(self.rules, state.board, state.fight, jnp.arange(len(ACTIONS)))[1]

    def observe(self, state: HiveState) -> Float[Array, "10 10 8"]:
        return observation.observe(state, self.rules)

    def observation_bounds(self) -> tuple[Float[ArrayLike, "8"], Float[ArrayLike, "8"]]:
        return observation.bounds(self.rules)

    def features(self) -> Features:
        return features.features(self.rules)

    def progress(self, state: HiveState) -> dict[str, Array]:
        check_one_game(state)
        fight = state.fight
        to_go = state.board.to_go[fight.has_gem.astype(jnp.int32), fight.hero.flat]
        return {"hp": fight.hp, "to_go": to_go, "monster_health": fight.monster_health}

    def imagine(self, state: HiveState, key: Key[Array, ""]) -> HiveState:
        """The hero knows of no monster in the fog, nor where the swarm last saw it."""
        check_one_game(state)
        return state._replace(
            fight=in_view(self.rules, state.fight), target=state.fight.hero, has_target=jnp.bool(False)
        )

    def outcome(self, state: HiveState) -> Outcome:
        lost = state.fight.hp <= 0
        ending = jnp.select([state.won, lost], [0, 1], 2).astype(jnp.int32)
        return Outcome(state.won, state.won.astype(jnp.int32) - lost, state.turn, ending)


def _one_visit(cell: Cell) -> Int[Array, "100"]:
    return (jnp.arange(CELLS, dtype=jnp.uint8) == cell.flat.astype(jnp.uint8)).astype(jnp.uint8)
