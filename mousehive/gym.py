"""Registers each game with Gymnasium: `gymnasium.make("mousehive.gym:Mouse-v0", rules="original")`."""

from typing import Any

import gymnasium
from gymnasium.vector import AutoresetMode

from mousehive.loading.policies import load_opponent
from mousehive.table import GAMES, entry_of, make_game
from policy_jax.interop.single import GameEnv
from policy_jax.interop.tokens import TokenGame
from policy_jax.interop.vector import GameVectorEnv
from policy_jax.render.viewing import View


def _game_and_view(name: str, tokens: bool, render_mode: str | None, rules: dict[str, Any]) -> tuple[Any, View | None]:
    opponent = rules.pop("opponent", None)
    game: Any = make_game(name, **rules)
    if opponent is not None:
        opponent = load_opponent(opponent, game)
        game = game.against(opponent)
    return TokenGame(game) if tokens else game, entry_of(game).view(game) if render_mode else None


class Env(GameEnv):
    def __init__(self, game: str, render_mode: str | None = None, tokens: bool = False, **rules: Any) -> None:
        super().__init__(*_game_and_view(game, tokens, render_mode, rules), render_mode)


class VectorEnv(GameVectorEnv):
    """Takes `gymnasium.make`'s own keywords too. No checker wraps a vector environment, so there is none to disable."""

    def __init__(
        self,
        game: str,
        num_envs: int,
        render_mode: str | None = None,
        max_episode_steps: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        disable_env_checker: bool | None = None,
        tokens: bool = False,
        **rules: Any,
    ) -> None:
        made, view = _game_and_view(game, tokens, render_mode, rules)
        super().__init__(made, num_envs, view, render_mode, max_episode_steps, autoreset_mode)


def register(name: str) -> None:
    """Registers a row of the table as `Name-v0`, and as `NameTokens-v0` too if its actions are programs."""
    variants: dict[str, dict[str, Any]] = {name.title(): {"game": name}}
    if make_game(name).grammar.length > 1:
        variants[f"{name.title()}Tokens"] = {"game": name, "tokens": True}
    for title, kwargs in variants.items():
        gymnasium.register(f"{title}-v0", f"{__name__}:Env", vector_entry_point=f"{__name__}:VectorEnv", kwargs=kwargs)


for _name in GAMES:
    register(_name)
