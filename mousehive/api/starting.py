"""The game and the model that training or evolution begins with."""

import flax.linen as nn

from mousehive.loading import sources
from mousehive.loading.models import game_of, open_model
from mousehive.loading.policies import game_from
from mousehive.loading.schemas import custom_battle, first_custom_model
from mousehive.options import EvolveOptions, TrainOptions
from mousehive.table import check_not_variant
from mousehive_core.errors import UserError
from policy_jax import Game
from policy_jax.nn.model import Model, new_model


def first_model(
    options: TrainOptions | EvolveOptions, game: Game | None, network: nn.Module | None
) -> tuple[Game, Model]:
    """The game is the caller's own if there is one, or else what the settings, the start or the data say."""
    if isinstance(options, TrainOptions) and (custom := custom_battle(options)):
        if game not in (None, custom):
            raise UserError("game has no effect beside a battle schema, which takes its place")
        return custom, first_custom_model(options, custom, network)

    if options.start is not None:
        model = open_model(options.start, network)
        if game is None:
            game = game_of(model.spec)
            if not options.game:
                check_not_variant(model.spec.game, game, options.start)
        if network is None and (changes := model.spec.config.unlike(options.model)):
            raise UserError(f"{options.start} is another model than the config describes: there, {changes[0]}")
        game = game_from(options, game)
        return game, model.for_game(game)

    if game is None and isinstance(options, TrainOptions) and options.supervised and options.supervised.data:
        game = sources.game_of(options.supervised.data)
    game, config = game_from(options, game), options.model
    if network is None and config.cursor and "cursor" in config.model_fields_set and not game.features().tables:
        raise UserError(f"model.cursor has no effect in the {game.name} game, which has no cursor features")
    return game, new_model(game, config, options.seed, network)
