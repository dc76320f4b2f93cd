"""What the commands use for a game that brings no entry: its own rules, and a player or two."""

import jax
from jax.tree_util import Partial
from jaxtyping import Array, Int, Key

from policy_jax.entry import Entry
from policy_jax.game import Game, State, random_action
from policy_jax.policy import Policy


def _act_at_random(game: Game, _: None, states: State, keys: Key[Array, " games"]) -> Int[Array, "games tokens"]:
    return jax.vmap(Partial(random_action, game))(states, keys)


def _random(game: Game) -> Policy:
    return Policy(Partial(_act_at_random, game), name="random", sees="observation", game=game)


def _default(game: Game) -> Policy:
    return game.two_player.default_player(game.side)


def plain_entry(game: Game) -> Entry:
    """A side of a two-player game also has its default player, as `default`."""
    return Entry(
        game=lambda rules: game if rules is game.rules else game.with_rules(rules),
        rule_sets={"its own": game.rules},
        policies={"default": _default, "random": _random} if game.two_player else {"random": _random},
    )
