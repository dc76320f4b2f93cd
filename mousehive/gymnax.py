"""The games as gymnax environments: `env, params = mousehive.gymnax.make("hive", hp=150)`."""

from pathlib import Path
from typing import Any

from gymnax.environments.environment import EnvParams

from mousehive.loading.policies import load_opponent
from mousehive.table import change_rules, make_game
from policy_jax import Game
from policy_jax.interop.gymnax import GymnaxEnv


def make(game: Game | str, opponent: str | Path | None = None, **rules: Any) -> tuple[GymnaxEnv, EnvParams]:
    """An environment and its parameters, as `gymnax.make` gives them.

    Args:
        game: a game, or its name.
        opponent: a policy of the other side, by name or path.
        rules: as for `make_game`.
    """
    game = make_game(game, **rules) if isinstance(game, str) else change_rules(game, **rules)
    env = GymnaxEnv(game if opponent is None else game.against(load_opponent(opponent, game)))
    return env, env.default_params
