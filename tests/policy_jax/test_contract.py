"""The base class of games, and `check_game`."""

from dataclasses import dataclass
from itertools import count

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mousehive
from examples.dice import STOP, THROW, DiceGame, Rules
from mousehive.table import GAMES
from mousehive_core.errors import UserError
from policy_jax import Game, TimeLimit, check_game
from policy_jax.render.scene import Piece, Scene
from policy_jax.render.viewing import View

DICE, COUNTER = DiceGame(), count()


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("mouse", {}),
        ("battle", {}),
        ("hive", {"vision": 0, "range": 8}),  # monsters that it cannot see spot it, block it, and can be shot
    ],
)
def test_our_games_keep_the_contract(name, rules):
    check_game(mousehive.make_game(name, **rules), view=GAMES[name].view)


def test_so_does_the_swarms_side():
    rules = {"monster_vision": 2}  # the hero can take the gem unseen
    hero = mousehive.load_policy("minimax", mousehive.make_game("hive", **rules), depth=1)  # which compiles soonest
    check_game(mousehive.make_game("swarm", **rules).against(hero), view=GAMES["swarm"].view)


def test_a_scene_may_show_what_is_hidden_only_to_a_watcher():
    class Hiding(DiceGame):
        def imagine(self, state, key):
            return state._replace(won=~state.won)

    def view(hidden):
        def scene(self, state):
            return Scene({}, pieces=(Piece("secret", "secret", 0, int(state.won), hidden=hidden),))

        return type("Showing", (View,), {"scene": scene})

    check_game(Hiding(), view=view(hidden=True)(Hiding()))
    with pytest.raises(UserError, match="imagine changes its pieces"):
        check_game(Hiding(), view=view(hidden=False))


def test_so_does_a_game_under_a_time_limit():
    check_game(TimeLimit(DiceGame(), 2))


def test_a_plain_step_gets_the_finished_game_rule_even_from_a_mixin():
    class Counts:
        def step(self, state, action, key):
            return state._replace(total=state.total + 1, reward=jnp.float32(1), terminated=jnp.bool(True))

    class Counting(Counts, DiceGame):
        pass

    game, key = Counting(), jax.random.key(0)
    finished = game.step(game.init(key), jnp.array([THROW]), key)
    assert (finished.total, finished.reward) == (1, 1)
    chex.assert_trees_all_equal(game.step(finished, jnp.array([THROW]), key), finished._replace(reward=0.0))


def test_legal_actions_default_to_those_that_do_not_set_invalid():
    def step(self, state, action, key):
        return DICE.step(state, action, key)._replace(invalid=(action[0] == STOP) & (state.total == 0))

    game = changed(step=step)
    start = game.init(jax.random.key(0))
    assert game.legal_actions(start).tolist() == [False, True]
    assert game.legal_actions(start._replace(total=jnp.int32(3))).tolist() == [True, True]


def test_the_default_check_of_an_action_names_the_token_at_fault():
    game = mousehive.make_game("mouse")
    end = game.grammar.end_token
    assert Game.check_action(game, [0, end] + [1] * 10).tolist() == [0] + [end] * 11
    with pytest.raises(UserError, match="token 50 cannot stand at position 1"):
        Game.check_action(game, [0, 50] + [end] * 10)
    with pytest.raises(UserError, match="12 whole numbers"):
        Game.check_action(game, [0])


def changed(base=DiceGame, **members):
    return type("Changed", (base,), members)()


def after(method, change, base=DiceGame):
    """The dice game, with what one method returns changed."""
    return changed(base, **{method: lambda self, *arguments: change(getattr(base(), method)(*arguments))})


@dataclass(frozen=True)
class ListedRules(Rules):
    faces: frozenset = frozenset()


class Restless(DiceGame, core="unused"):
    """The rule for finished games goes on a core that its step does not call."""

    def unused(self, state):
        return state

    def step(self, state, action, key):
        return DICE.step(state, action, key)._replace(turns=state.turns + 1)


class Peeking(DiceGame):
    """`won` is no part of the observation."""

    def legal_actions(self, state):
        return jnp.stack([~state.won, jnp.bool(True)])

    def imagine(self, state, key):
        return state._replace(won=~state.won)


BROKEN = {
    "not its class": DiceGame,
    "a subclass of policy_jax.Game, not an instance of object": object(),
    "has no name, endings": changed(Game, **dict.fromkeys(Game.__abstractmethods__, print)),
    "hashable": changed(__hash__=None),
    "JSON": DiceGame(ListedRules()),
    "'luck' is not one": changed(opponent_rules=("luck",)),
    "'terminated' must be one bool": after("init", lambda state: state._replace(terminated=jnp.int32(0))),
    "hold no key": changed(init=lambda self, key: DICE.init(key)._replace(total=key)),
    "step must run under jit": after("step", lambda state: state._replace(total=int(state.total))),
    "init must be pure": after("init", lambda state: state._replace(total=jnp.int32(next(COUNTER)))),
    r"state.total goes from int32\[\] to float32": after("step", lambda state: state._replace(total=state.total / 1)),
    "return an Outcome": after("outcome", tuple),
    "array of floats": after("observe", lambda seen: seen.astype(int)),
    r"legal_actions must return bool\[2\]": changed(legal_actions=lambda *_: jnp.ones(3, bool)),
    "new game must not be finished": after("init", lambda state: state._replace(terminated=jnp.bool(True))),
    "stay as it is": Restless(),
    "never truncate": after("step", lambda state: state._replace(truncated=state.turns > 1)),
    "within max_turns": changed(max_turns=2),
    "observations must be finite": after("observe", jnp.log),
    "within observation_bounds": changed(observation_bounds=lambda _: (0, 0.5)),
    "imagine must not change": after("imagine", lambda state: state._replace(total=state.total + 1)),
    "do not set invalid": changed(legal_actions=lambda *_: np.array([False, True])),
    "depend on the observation alone": Peeking(),
    "index into endings": changed(endings=("won",)),
    "count the actions": after("outcome", lambda outcome: outcome._replace(turns=outcome.turns + 1)),
    "total reward": after("outcome", lambda outcome: outcome._replace(score=outcome.score + 1)),
}


@pytest.mark.parametrize("promise", BROKEN)
def test_a_broken_promise_is_named(promise):
    with pytest.raises(UserError, match=promise):
        check_game(BROKEN[promise])
