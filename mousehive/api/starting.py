"""The game and the model that training or evolution begins with."""

import flax.linen as nn

from mousehive.loading import sources
from mousehive.loading.models import starting_point
from mousehive.loading.policies import game_from
from mousehive.loading.schemas import custom_battle, first_custom_model
from mousehive.options import EvolveOptions, TrainOptions
from mousehive_core.errors import UserError
from policy_jax import Game
from policy_jax.nn.model import Model


def first_model(
    options: TrainOptions | EvolveOptions, game: Game | None, network: nn.Module | None
) -> tuple[Game, Model]:
    """The game is the caller's own if there is one, or else what the settings, the start or the data say."""
    if isinstance(options, TrainOptions) and (custom := custom_battle(options)):
        if game not in (None, custom):
            raise UserError("game has no effect beside a battle schema, which takes its place")
        return custom, first_custom_model(options, custom, network)
    implied = game
    if game is None and isinstance(options, TrainOptions) and options.supervised and options.supervised.data:
        implied = sources.game_of(options.supervised.data)
    found, model = starting_point(options, options.start, options.model, implied, network=network)
    if game is None or options.start is None:
        return found, model
    game = game_from(options, game)  # it may have other rules than the saved model's
    return game, model.for_game(game)
