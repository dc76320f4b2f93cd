"""Finds a model by path, or by the name of a shipped checkpoint, and makes it a policy."""

from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Key, PyTree

from mousehive import hosted
from mousehive.options import GameOptions
from mousehive.policies import game_from
from mousehive.table import GAMES, SHIPPED, load_game, make_game
from mousehive_pi.card import TEMPERATURE, TOP_K
from mousehive_pi.difficulty import EASIEST, HARDEST, Behaviour
from mousehive_pi.errors import UserError
from mousehive_pi.model_spec import ModelConfig
from mousehive_pi.sampling import Sampling
from mousehive_pi.settings import differences
from policy_jax import Game, Policy
from policy_jax.game import State, describe_game
from policy_jax.model.checkpoints import load_model
from policy_jax.model.lookahead import with_lookahead
from policy_jax.model.model import Model, check_same_game, new_model

TORCH_SUFFIXES = (".pt", ".pth", ".safetensors")
SHIPPED_FOLDER = Path(__file__).parent / "checkpoints"


def locate(name_or_path: str | Path) -> Path:
    """A shipped name wins over a folder of that name, which can be given as `./mouse`."""
    if name_or_path in SHIPPED:
        return SHIPPED_FOLDER / name_or_path
    if not Path(name_or_path).exists():
        raise UserError(f"'{name_or_path}' is not a path, or one of the shipped models {', '.join(SHIPPED)}")
    return Path(name_or_path)


def open_model(name_or_path: str | Path) -> Model:
    return load_model(locate(name_or_path))


def starting_point(
    options: GameOptions, start: str | None, config: ModelConfig, game: Game | None = None
) -> tuple[Game, Model]:
    """The model named `start` with its game, or else new weights for the game that the flags or `game` give."""
    if start is None:
        game = game_from(options, game)
        return game, new_model(game, config, options.seed)
    model = open_model(start)
    game = game_from(options, load_game(model.spec.game))
    check_same_game(model.spec, game, start)
    if changes := model.spec.config.unlike(config):
        raise UserError(f"{start} is another model than the config describes: there, {changes[0]}")
    return game, model


def open_player(name_or_path: str | Path) -> Model | hosted.Hosted:
    path = locate(name_or_path)
    if path.suffix.lower() in TORCH_SUFFIXES:
        return hosted.open_torch(path)
    return hosted.open_tflite(path) if path.suffix.lower() == ".tflite" else load_model(path)


def shipped_for(game: Game) -> Model:
    entry = GAMES[game.name]
    for rule_set, name in entry.checkpoints.items():
        if not differences(
            describe_game(make_game(game.name, rule_set)), describe_game(game), ignore=game.opponent_rules
        ):
            return open_model(name)
    raise UserError(
        f"no shipped model knows these rules, only unchanged {' or '.join(entry.checkpoints)} ones: train one"
    )


def sampling(
    model: Model | hosted.Hosted,
    game: Game,
    name: str,
    temperature: float = TEMPERATURE,
    top_k: int = TOP_K,
    difficulty: float | None = None,
) -> Policy:
    if difficulty is None:
        return model.policy(game, Sampling(temperature, top_k), name)
    if game.name != "battle" or not EASIEST <= difficulty <= HARDEST:
        raise UserError(f"difficulty is for the battle game, from {EASIEST} to {HARDEST}")
    policy, behaviour = model.policy(game, Sampling(), f"{name} at level {difficulty}"), Behaviour(difficulty)

    def act(params: PyTree, states: State, keys: Key[Array, " games"]) -> Int[Array, "games 1"]:
        probabilities = jax.nn.softmax(model.first_logits(params, jax.vmap(game.observe)(states)))
        chances = jnp.stack(behaviour.chances(*probabilities.T), 1)
        return jax.vmap(jax.random.categorical)(keys, jnp.log(chances))[:, None]

    return replace(policy, act=act)


def searching(model: Model | hosted.Hosted, game: Game, name: str, temperature: float = 1.0, top_k: int = 0) -> Policy:
    if not isinstance(model, Model):
        raise UserError(f"{name}: a search needs an Orbax checkpoint, which convert makes from a .pt file")
    return with_lookahead(model, game, GAMES[game.name].lookahead, Sampling(temperature, top_k), name)
