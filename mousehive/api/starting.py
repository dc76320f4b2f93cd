"""The game and the model that training or evolution begins with, which may follow a user's own battle schema."""

from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp

from battle_jax.custom import NO_SIMULATOR, CustomBattle
from mousehive.loading import sources
from mousehive.loading.models import game_of, open_model
from mousehive.loading.names import locate
from mousehive.loading.policies import game_from
from mousehive.options import EvolveOptions, TrainOptions
from mousehive.options.game import GAME_FLAGS
from mousehive.table import check_not_variant
from mousehive_core.battle import DUEL, check_schema, schema_of
from mousehive_core.commands import refuse_unused
from mousehive_core.errors import UserError
from mousehive_core.model_spec import TRANSFORMER_KEYS, ModelConfig, ModelSpec
from policy_jax import Game
from policy_jax.nn.checkpoints import read_spec
from policy_jax.nn.model import Model, new_model


def _open_start(start: str, config: ModelConfig, seed: int, network: nn.Module | None) -> Model:
    model = open_model(start, network)
    if network is None and config.memory and not model.spec.config.memory:
        model = model.with_memory(config.memory, seed)
    if network is None and (changes := model.spec.config.unlike(config)):
        raise UserError(f"{start} is another model than the config describes: there, {changes[0]}")
    return model


def first_model(
    options: TrainOptions | EvolveOptions, game: Game | None, network: nn.Module | None
) -> tuple[Game, Model]:
    """The game is the caller's own if there is one, or else what the settings, the start or the data say."""
    if isinstance(options, TrainOptions) and (custom := custom_battle(options)):
        if game not in (None, custom):
            raise UserError("game has no effect beside a battle schema, which takes its place")
        return custom, first_custom_model(options, custom, network)

    if options.start is not None:
        model = _open_start(options.start, options.model, options.seed, network)
        if game is None:
            game = game_of(model.spec, options.game)
            if not options.game:
                check_not_variant(model.spec.game, game, options.start)
        game = game_from(options, game)
        return game, model.for_game(game)

    if game is None and isinstance(options, TrainOptions) and options.supervised and options.supervised.data:
        game = sources.game_of(options.supervised.data, options.game)
    game, config = game_from(options, game), options.model
    if network is None and config.cursor and "cursor" in config.model_fields_set and not game.features().tables:
        raise UserError(f"model.cursor has no effect in the {game.name} game, which has no cursor features")
    return game, new_model(game, config, options.seed, network)


def custom_battle(options: TrainOptions, spec: ModelSpec | None = None) -> CustomBattle | None:
    """The game of a user's own schema, if the config has one, or the model to go on from: `spec`, or else `start`."""
    if spec is None and options.start is not None:
        spec = read_spec(locate(options.start))
    if spec and options.battle_schema:
        check_schema(spec, options.battle_schema)
    schema = schema_of(spec) if spec else options.battle_schema
    if schema is None or schema == DUEL:
        return None
    if not (options.supervised and options.supervised.data):
        raise UserError(f"give --data or --watch, since {NO_SIMULATOR}")
    given = {name for name in options.model_fields_set if getattr(options, name) is not None}
    if not options.evaluation_games:
        given.discard("evaluation_games")
    refuse_unused(given, [*GAME_FLAGS, "reinforcement", "evaluation_games"], f"here, since {NO_SIMULATOR}")
    return CustomBattle(schema)


def first_custom_model(options: TrainOptions, game: CustomBattle, network: nn.Module | None = None) -> Model:
    """The model named `start`, or else a casual one: it gives every action the same logit, so it prefers none."""
    config = options.model
    if options.start is not None:
        return _open_start(options.start, config, options.seed, network)
    if network is not None:
        return new_model(game, seed=options.seed, network=network)
    if not config.model_fields_set & {"type", *TRANSFORMER_KEYS}:
        config = config.model_copy(update={"type": "mlp"})
    model = new_model(game, config, options.seed)
    params = model.variables["params"]
    params = params | {"policy_head": jax.tree.map(jnp.zeros_like, params["policy_head"])}
    return replace(model, variables=model.variables | {"params": params})
