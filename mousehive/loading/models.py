"""Finds a model by path, or by the name of a shipped checkpoint, and makes it a policy."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Key, PyTree

from battle_jax.custom import NO_SIMULATOR
from mousehive.loading import external
from mousehive.loading.names import SHIPPED_FOLDER, locate
from mousehive.loading.policies import game_from
from mousehive.options.game import GameOptions
from mousehive.table import GAMES, load_game
from mousehive_core.battle import CUSTOM_GAME
from mousehive_core.commands import refuse_unused
from mousehive_core.difficulty import EASIEST, HARDEST, Behaviour
from mousehive_core.errors import UserError
from mousehive_core.files import reporting_damage
from mousehive_core.model_spec import ModelConfig, ModelSpec
from mousehive_core.sampling import Sampling
from policy_jax import Game, Policy
from policy_jax.game import State, describe_game
from policy_jax.nn.checkpoints import load_model
from policy_jax.nn.model import Model, new_model
from policy_jax.nn.precision import Precision
from policy_jax.search.lookahead import with_lookahead

TORCH_SUFFIXES, EXPORT_SUFFIXES = (".pt", ".pth", ".safetensors"), (".tflite", ".onnx")


def open_model(name_or_path: str | Path, network: nn.Module | None = None) -> Model:
    return load_model(locate(name_or_path), network)


def game_of(spec: ModelSpec) -> Game:
    """The game that a saved model was made for."""
    name = spec.game["name"]
    if name == CUSTOM_GAME:
        raise UserError(f"{spec.source} cannot be played here, since {NO_SIMULATOR}")
    if name not in GAMES:
        raise UserError(f"{spec.source} plays the unknown game '{name}': the games here are {', '.join(GAMES)}")
    with reporting_damage(Path(spec.source), f"a model of the {name} game"):
        game = load_game(spec.game)
        if missing := describe_game(game)["rules"].keys() - spec.game["rules"].keys():
            raise ValueError(f"its rules have no {min(missing)}")
    return game


def starting_point(
    options: GameOptions,
    start: str | None,
    config: ModelConfig,
    game: Game | None = None,
    network: nn.Module | None = None,
) -> tuple[Game, Model]:
    """The model named `start` with its game, or else new weights for the game that the flags or `game` give.

    A user's `network` replaces `config`.
    """
    if network is not None:
        config = ModelConfig()
    if start is None:
        game = game_from(options, game)
        if config.cursor and "cursor" in config.model_fields_set and not game.features().tables:
            raise UserError(f"model.cursor has no effect in the {game.name} game, which has no cursor features")
        return game, new_model(game, config, options.seed, network)
    model = open_model(start, network)
    game = game_from(options, game_of(model.spec))
    if changes := model.spec.config.unlike(config):
        raise UserError(f"{start} is another model than the config describes: there, {changes[0]}")
    return game, model.for_game(game)


def open_player(name_or_path: str | Path, network: nn.Module | None = None) -> Model | external.ExternalModel:
    path = locate(name_or_path)
    suffix = path.suffix.lower()
    if path.is_dir() or suffix not in TORCH_SUFFIXES + EXPORT_SUFFIXES:
        return load_model(path, network)
    if network is not None:
        raise UserError(f"network has no effect on {path}, which holds a built-in network")
    return external.open_export(path) if suffix in EXPORT_SUFFIXES else external.open_torch(path)


def shipped_for(game: Game) -> Model:
    entry = GAMES[game.name]
    if not entry.checkpoints:
        raise UserError(f"no shipped model plays the {game.name} game: train one")
    name = entry.checkpoint_for(game) if entry.checkpoint_for else next(iter(entry.checkpoints.values()))
    return load_model(SHIPPED_FOLDER / name)


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def sampling(
    model: Model | external.ExternalModel,
    game: Game,
    name: str,
    temperature: float | None = None,
    top_k: int | None = None,
    difficulty: float | None = None,
    precision: Precision = "float32",
) -> Policy:
    given = _given(temperature=temperature, top_k=top_k)
    if difficulty is None:
        return model.policy(game, Sampling(**given), name, precision)
    refuse_unused(given, ["*"], "beside difficulty, which decides how moves are sampled")
    has_difficulty = game.name in GAMES and GAMES[game.name].has_difficulty
    if not has_difficulty or not EASIEST <= difficulty <= HARDEST:
        raise UserError(f"difficulty is for the battle game, from {EASIEST} to {HARDEST}")
    policy = model.policy(game, Sampling(), f"{name} at level {difficulty}", precision)
    behaviour = Behaviour(difficulty)

    def act(params: PyTree, states: State, keys: Key[Array, " games"]) -> Int[Array, "games 1"]:
        probabilities = jax.nn.softmax(model.first_logits(params, jax.vmap(game.observe)(states), precision))
        chances = jnp.stack(behaviour.chances(probabilities.T, probabilities.argmax(1)), 1)
        return jax.vmap(jax.random.categorical)(keys, jnp.log(chances))[:, None].astype(jnp.int32)

    return replace(policy, act=act, build=None)


def searching(
    model: Model | external.ExternalModel,
    game: Game,
    name: str,
    temperature: float | None = None,
    top_k: int | None = None,
    precision: Precision = "float32",
) -> Policy:
    if not isinstance(model, Model):
        raise UserError(f"{name}: a search needs an Orbax checkpoint, which convert makes from a .pt file")
    given = _given(temperature=temperature, top_k=top_k)
    if game.grammar.length == 1:
        refuse_unused(given, ["*"], f"on a search of the {game.name} game, which tries the likeliest actions")
    settings = GAMES[game.name].lookahead
    return with_lookahead(model, game, settings, replace(Sampling(settings.temperature, 0), **given), name, precision)
