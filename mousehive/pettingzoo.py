"""The two-player games as PettingZoo environments: `mousehive.pettingzoo.env("hive", hp=150)`."""

from typing import Any

from mousehive.table import entry_of, make_game
from mousehive_core.errors import UserError
from policy_jax.interop.pettingzoo import TwoPlayerEnv
from policy_jax.two_player import FIRST


def env(game: str = "hive", render_mode: str | None = None, **rules: Any) -> TwoPlayerEnv:
    """Takes the rules that `make_game` does, but for those of the opponent, which is an agent here."""
    made = make_game(game, **rules)
    if made.two_player is None:
        raise UserError(f"the {made.name} game has one player: use mousehive.gym")
    for name in rules.keys() & made.opponent_rules:
        raise UserError(f"{name} has no effect when agents play both sides")
    first = made.two_player.one_player(FIRST)
    return TwoPlayerEnv(made.two_player, entry_of(first).view(first) if render_mode else None, render_mode)
