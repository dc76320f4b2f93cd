"""Registers each game with Gymnasium: `gymnasium.make("mousehive.gym:Mouse-v0", rules="original")`."""

from typing import Any

import gymnasium

from mousehive.table import GAMES, make_game
from policy_jax.environments import GameEnv, GameVectorEnv


class Env(GameEnv):
    def __init__(self, game: str, render_mode: str | None = None, **rules: Any) -> None:
        made = make_game(game, **rules)
        super().__init__(made, GAMES[game].view(made), render_mode)


class VectorEnv(GameVectorEnv):
    def __init__(self, game: str, num_envs: int, **rules: Any) -> None:
        super().__init__(make_game(game, **rules), num_envs)


for _name in GAMES:
    gymnasium.register(
        f"{_name.title()}-v0", f"{__name__}:Env", vector_entry_point=f"{__name__}:VectorEnv", kwargs={"game": _name}
    )
