"""Finds the battle schema that training is to follow, and the model that it begins with under a user's own."""

from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp

from battle_jax.custom import NO_SIMULATOR, CustomBattle
from mousehive.loading.models import open_model
from mousehive.loading.names import locate
from mousehive.options import TrainOptions
from mousehive.options.game import GAME_FLAGS
from mousehive_core.battle import DUEL, check_schema, schema_of
from mousehive_core.commands import refuse_unused
from mousehive_core.errors import UserError
from mousehive_core.model_spec import TRANSFORMER_KEYS, ModelSpec
from policy_jax import Game
from policy_jax.nn.checkpoints import read_spec
from policy_jax.nn.model import Model, new_model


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


def without_games(options: TrainOptions, game: Game) -> TrainOptions:
    """The settings, with no evaluation games where none can be played."""
    return options.model_copy(update={"evaluation_games": 0}) if isinstance(game, CustomBattle) else options


def first_custom_model(options: TrainOptions, game: CustomBattle, network: nn.Module | None = None) -> Model:
    """The model named `start`, or else a casual one: it gives every action the same logit, so it prefers none."""
    config = options.model
    if options.start is not None:
        model = open_model(options.start, network)
        if network is None and (changes := model.spec.config.unlike(config)):
            raise UserError(f"{options.start} is another model than the config describes: there, {changes[0]}")
        return model
    if network is not None:
        return new_model(game, seed=options.seed, network=network)
    if not config.model_fields_set & {"type", *TRANSFORMER_KEYS}:
        config = config.model_copy(update={"type": "mlp"})
    model = new_model(game, config, options.seed)
    params = model.variables["params"]
    params = params | {"policy_head": jax.tree.map(jnp.zeros_like, params["policy_head"])}
    return replace(model, variables=model.variables | {"params": params})
