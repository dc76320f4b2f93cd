"""Finds a model by path, or by the name of a shipped checkpoint, and makes it a policy."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int, Key, PyTree, UInt32

from battle_jax.custom import NO_SIMULATOR
from mousehive.importing import names_code
from mousehive.loading import external
from mousehive.loading.names import SHIPPED_FOLDER, locate
from mousehive.table import GAMES, entry_of, own_game, stock_game
from mousehive_core.battle import CUSTOM_GAME
from mousehive_core.commands import refuse_unused
from mousehive_core.difficulty import EASIEST, HARDEST, Behaviour
from mousehive_core.errors import UserError
from mousehive_core.files import reporting_damage
from mousehive_core.model_spec import ModelSpec
from mousehive_core.sampling import Sampling
from policy_jax import Game, Policy
from policy_jax.batching import in_batches
from policy_jax.checks import typed_keys
from policy_jax.game import State, describe_game
from policy_jax.nn.agent import Agent
from policy_jax.nn.checkpoints import load_model
from policy_jax.nn.decoding import Decoder
from policy_jax.nn.model import Model
from policy_jax.nn.precision import Precision
from policy_jax.search import with_lookahead


def open_model(name_or_path: str | Path, network: nn.Module | None = None) -> Model:
    return load_model(locate(name_or_path), network)


def game_of(spec: ModelSpec, named: str | None = None) -> Game:
    """The game and rules that a saved model was made for: the table's, unless the user has named their own."""
    name = spec.game["name"]
    if name == CUSTOM_GAME:
        raise UserError(f"{spec.source} cannot be played here, since {NO_SIMULATOR}")
    if names_code(named):
        return own_game(named, spec.game)
    if name not in GAMES:
        raise UserError(
            f"{spec.source} plays the unknown game '{name}': the games here are {', '.join(GAMES)}. "
            "Loading never imports code, so name your own as --game FILE.py:NAME"
        )
    with reporting_damage(Path(spec.source), f"a model of the {name} game"):
        game = stock_game(spec.game)
        if missing := describe_game(game)["rules"].keys() - spec.game["rules"].keys():
            raise ValueError(f"its rules have no {min(missing)}")
    return game


def open_player(name_or_path: str | Path, network: nn.Module | None = None) -> Model | external.ExternalModel:
    path = locate(name_or_path)
    if path.is_dir() or path.suffix.lower() not in external.TORCH_SUFFIXES + external.EXPORT_SUFFIXES:
        return load_model(path, network)
    if network is not None:
        raise UserError(f"network has no effect on {path}, which holds a built-in network")
    return external.open_external(path)


def shipped_for(game: Game) -> Model:
    entry = entry_of(game)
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
        return model.policy(game, model.spec.config.sampling(**given), name, precision)
    refuse_unused(given, ["*"], "beside difficulty, which decides how moves are sampled")
    if not entry_of(game).has_difficulty or not EASIEST <= difficulty <= HARDEST:
        raise UserError(f"difficulty is for the battle game, from {EASIEST} to {HARDEST}")
    policy = model.policy(game, Sampling(), f"{name} at level {difficulty}", precision)
    if policy.initial_memory:
        raise UserError(f"{name} has memory, and difficulty plays as the service does, which keeps none")
    if isinstance(model, Model):
        act = Partial(_network_at_level, model.decoder(precision), difficulty, game)
    else:
        act = Partial(_external_at_level, model, difficulty, game)
    return replace(policy, act=act, build=None)


@jax.jit(static_argnums=0, inline=True)
def _at_level(
    level: float, logits: Float[Array, "games actions"], legal: Bool[Array, "games actions"], keys: UInt32[Array, "_ 2"]
) -> Int[Array, "games 1"]:
    probabilities = jax.nn.softmax(logits, where=legal)
    chances = jnp.stack(Behaviour(level).chances(probabilities.T, probabilities.argmax(1)), 1) * legal
    return jax.vmap(jax.random.categorical)(typed_keys(keys), jnp.log(chances))[:, None].astype(jnp.int32)


def _network_at_level(
    decoder: Decoder, level: float, game: Game, variables: PyTree, states: State, keys: Key[Array, " games"]
) -> Int[Array, "games 1"]:
    logits, _, legal = Agent(game, decoder, variables).predict(states)
    return _at_level(level, logits[:, 0], legal[:, 0], jax.random.key_data(keys))


def _external_at_level(
    model: external.ExternalModel, level: float, game: Game, _: None, states: State, keys: Key[Array, " games"]
) -> Int[np.ndarray, "games 1"]:
    observations, legal, _noise = external.network_inputs(game, states, keys)
    rows = model.logits(observations), legal, np.asarray(jax.random.key_data(keys))
    return in_batches(partial(_at_level, level), external.BLOCK, *rows)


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
    settings = entry_of(game).lookahead
    return with_lookahead(model, game, settings, replace(Sampling(settings.temperature, 0), **given), name, precision)
