"""The hive game: what one turn does, from the hero's side and with both sides open."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Key

from hive_jax import features, observation
from hive_jax.maps import Board, Cell
from hive_jax.policies.baselines import weighted_swarm
from hive_jax.policies.minimax import minimax
from hive_jax.rules import RANDOM_MAPS, Rules
from hive_jax.state import (
    ACTIONS,
    STAY,
    Fight,
    HiveState,
    Memory,
    Monster,
    hero_tries,
    in_view,
    one_visit,
    swarm_has_won,
)
from hive_jax.swarm import hundredths, perceive, swarm_acts, swarm_obeys, tie_breaks
from hive_jax.swarm_side import SwarmSide
from mousehive_core.grammar import Grammar
from policy_jax.batching import select
from policy_jax.checks import check_one_game, check_shape, one_key, one_token
from policy_jax.devices import fusion_barrier
from policy_jax.game import Features, Game, Outcome
from policy_jax.policy import Act, Policy
from policy_jax.two_player import FIRST, SECOND, HoldsOpponent, TwoPlayerGame


@dataclass(frozen=True)
class HiveGame(HoldsOpponent, core="play"):
    """The hero's game against the weighted swarm of its rules, or against a bound one."""

    rules: Rules = RANDOM_MAPS

    name: ClassVar[str] = "hive"
    endings: ClassVar[tuple[str, ...]] = SwarmSide.endings
    grammar: ClassVar[Grammar] = Grammar.single_choice(len(ACTIONS))
    opponent_rules: ClassVar[tuple[str, ...]] = SwarmSide.opponent_rules
    added_rules: ClassVar[tuple[str, ...]] = SwarmSide.added_rules
    side = FIRST

    @property
    def two_player(self) -> TwoPlayerGame:
        return TwoPlayerHive(self.rules, self)

    @property
    def max_turns(self) -> int:
        return self.rules.max_turns

    def init(self, key: Key[Array, ""], swarm_weights: Float[ArrayLike, "3"] | None = None) -> HiveState:
        """A new game. `swarm_weights` replaces the rules' own, and may be traced."""
        return self.start(self.rules.board(one_key(key)), swarm_weights)

    def start(self, board: Board, swarm_weights: Float[ArrayLike, "3"] | None = None) -> HiveState:
        """The deterministic core of `init`."""
        rules, false = self.rules, jnp.bool(False)
        hero = Cell.of(rules.layout.hero)
        monsters = tuple(Monster(Cell.of(place), jnp.int16(rules.monster_health)) for place in rules.layout.monsters)
        weights = hundredths(rules.swarm_weights if swarm_weights is None else swarm_weights)
        check_shape(weights, (3,), "the swarm has 3 weights")
        opening = HiveState(
            board=board,
            fight=Fight(hero, jnp.int16(rules.hp), jnp.int16(rules.ammo), false, monsters),
            visits=one_visit(hero),
            target=hero,
            has_target=false,
            swarm_weights=weights,
            turn=jnp.int32(0),
            won=false,
            invalid=false,
            reward=jnp.float32(0),
            terminated=false,
            truncated=false,
            memory=Memory.blank() if self.bound else None,
        )
        return self.with_new_memory(opening)

    @jax.jit
    def step(self, state: HiveState, action: Int[ArrayLike, "1"], key: Key[Array, ""]) -> HiveState:
        """Plays one turn. An illegal action changes nothing, uses the turn and sets `invalid`."""
        return self.play(state, action, self.draw(key))

    def draw(self, key: Key[Array, ""]) -> Int[Array, " monsters"] | Key[Array, ""]:
        """A turn's random choices, which `play` takes in place of a key. A bound swarm makes its own from the key."""
        return one_key(key) if self.bound else tie_breaks(self.rules, key)

    def play(self, state: HiveState, action: Int[ArrayLike, "1"], draws: Int[Array, " monsters"]) -> HiveState:
        """The deterministic core of `step`."""
        check_one_game(state)
        acted = self.hero_moves(state, action)
        if self.bound:
            return self.swarm_moves(*self.opponent_acts(acted, draws))
        return self.end_turn(acted, swarm_acts(self.rules, acted, draws)[0])

    def hero_moves(self, state: HiveState, action: Int[ArrayLike, "1"]) -> HiveState:
        """The first half of a turn: the hero acts and, unless that wins, the swarm looks around."""
        tried, legal = hero_tries(self.rules, state.board, state.fight, one_token(action))
        fight = fusion_barrier(select(legal, tried, state.fight))
        won = fight.escaped(state.board)
        acted = state._replace(
            fight=fight,
            visits=state.visits + one_visit(fight.hero),
            turn=state.turn + 1,
            won=won,
            invalid=~legal,
            reward=won.astype(jnp.float32),
            terminated=won,
        )
        return select(won, acted, perceive(self.rules, acted))

    def swarm_moves(self, acted: HiveState, steps: Int[Array, " monsters"]) -> HiveState:
        return self.end_turn(acted, swarm_obeys(self.rules, acted, steps))

    def end_turn(self, acted: HiveState, hunted: Fight) -> HiveState:
        """The second half, given the fight after the monsters' steps. They do not count if the hero has won."""
        fight = select(acted.won, acted.fight, hunted)
        after = acted._replace(fight=fight, terminated=acted.won | (fight.hp <= 0) | (acted.turn >= self.max_turns))
        return after._replace(reward=after.won.astype(jnp.float32) - swarm_has_won(self.rules, after))

    def legal_actions(self, state: HiveState) -> Bool[Array, "6"]:
        """As far as the hero can tell: a monster in the fog neither allows a shot nor blocks a step."""
        check_one_game(state)
        return hero_tries(self.rules, state.board, in_view(self.rules, state.fight), jnp.arange(len(ACTIONS)))[1]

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
        """The hero knows of no monster in the fog, nor what the swarm has seen."""
        check_one_game(state)
        return self.with_new_memory(state)._replace(
            fight=in_view(self.rules, state.fight),
            target=state.fight.hero,
            has_target=jnp.bool(False),
            memory=None if state.memory is None else Memory.blank(),
        )

    def outcome(self, state: HiveState) -> Outcome:
        ending = jnp.select([state.won, state.fight.hp <= 0], [0, 1], 2).astype(jnp.int32)
        return Outcome(state.won, state.won.astype(jnp.int32) - swarm_has_won(self.rules, state), state.turn, ending)


@dataclass(frozen=True)
class TwoPlayerHive(TwoPlayerGame):
    """The hero moves first, and the swarm second. Both read the same `HiveState`, whose `won` is the hero's.

    Attributes:
        first: the game whose opening and moves it has, which may be of a subclass.
    """

    rules: Rules = RANDOM_MAPS
    first: HiveGame = field(default_factory=HiveGame, repr=False)

    players: ClassVar[tuple[str, str]] = ("hero", "swarm")

    def __post_init__(self) -> None:
        object.__setattr__(self, "first", replace(self.first, rules=self.rules, bound=None))

    def side(self, side: int) -> HiveGame | SwarmSide:
        return self.first if side == FIRST else SwarmSide(self.first)

    def one_player(self, side: int) -> Game:
        return self.first if side == FIRST else super().one_player(side)

    def default_player(self, side: int) -> Policy:
        game = self.one_player(side)
        return minimax(game) if side == FIRST else weighted_swarm(game)

    def start(self, key: Key[Array, ""]) -> HiveState:
        return self.first.init(key)._replace(memory=Memory.blank())

    def draw(self, key: Key[Array, ""]) -> tuple[None, Key[Array, ""]]:
        """Only the players draw: a weighted swarm to break its ties."""
        return None, key

    def move(self, position: HiveState, side: int, action: Int[Array, " tokens"], dice: None) -> HiveState:
        if side == FIRST:
            return self.first.hero_moves(position, action)
        return self.first.swarm_moves(position, action)._replace(invalid=((action < 0) | (action > STAY)).any())


def swarm_game(rules: Rules = RANDOM_MAPS, hero: Policy | Act | None = None) -> Game:
    """The swarm's one-player game, against minimax unless another hero is given."""
    game = TwoPlayerHive(rules)
    return game.one_player(SECOND) if hero is None else game.bind(SECOND, hero)
