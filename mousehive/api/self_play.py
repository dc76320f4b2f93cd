"""The settings of the two sides in self-play."""

from dataclasses import replace
from typing import Any, NamedTuple

import flax.linen as nn

from mousehive.api.arguments import config_keys, given
from mousehive.options import TrainOptions
from mousehive.options.game import GAME_FLAGS
from mousehive_core.commands import refuse_unused
from mousehive_core.config import Settings, merged
from mousehive_core.errors import UserError
from policy_jax import Game
from policy_jax.nn.agent import EXPLORING
from policy_jax.nn.model import Model
from policy_jax.rewards import has_own_measures

SHARED_KEYS = {"seed", "reinforcement", "precision", "evaluation_games"}
ANCHOR = 0.2
KEYS_OF_THE_WHOLE_RUN = "out", "resume", "seeds", "self_play", "watch", "cluster"


class Side(NamedTuple):
    """`name` is also its folder's."""

    name: str
    options: TrainOptions
    game: Game
    network: nn.Module | None


def migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """A run's stored settings. Self-play from before the anchor had other defaults, which are written out here."""
    if stored.get("self_play") is None or "anchor" in stored["reinforcement"]:
        return stored
    return merged({"self_play": {"rounds": 10, "pool": 4}, "reinforcement": {"anchor": None}}, stored)


def with_defaults(options: TrainOptions, stored: dict[str, Any], is_ppo: bool) -> TrainOptions:
    """Keys that are left out are as `stored` by the run that is being resumed. In a new one, PPO gets an anchor."""
    assert options.self_play and options.reinforcement
    if stored.get("self_play") is None:
        anchor, earlier = ANCHOR if is_ppo else None, {}
    else:
        anchor = stored["reinforcement"].get("anchor")
        earlier = {key: value for key, value in stored["self_play"].items() if key in ("rounds", "pool")}
    stage = options.reinforcement.model_copy(update={"anchor": anchor} | _given_keys(options.reinforcement, "anchor"))
    self_play = options.self_play.model_validate(earlier | options.self_play.model_dump(exclude_unset=True))
    return options.model_copy(update={"reinforcement": stage, "self_play": self_play})


def _given_keys(settings: Settings, *names: str) -> dict[str, Any]:
    return settings.model_dump(include=set(names), exclude_unset=True)


def playing_mixed(model: Model, options: TrainOptions) -> Model:
    """Self-play learns how often to choose each action. So its networks play as they train, unless told otherwise."""
    return model.playing_by(replace(EXPLORING, **_given_keys(options.model, "temperature", "top_k")))


def sides(options: TrainOptions, game: Game, network: nn.Module | None) -> tuple[Side, Side]:
    """This side and the other. Where both play the same game, the other by default has the same network and start."""
    assert options.self_play
    if game.two_player is None:
        raise UserError(f"the {game.name} game has no other side, so it has no self-play")
    other_game = game.other_side()
    is_symmetric = other_game.name == game.name
    own_name, other_name = ("first", "second") if is_symmetric else (game.name, other_game.name)

    keys = config_keys(TrainOptions, options.self_play.other) | given(start=options.self_play.start)
    refuse_unused(keys, KEYS_OF_THE_WHOLE_RUN, "in self_play.other, since both sides share it")
    if str(keys.pop("game", other_game.name)).lower() != other_game.name:
        raise UserError(f"self_play.other must be a config for the {other_game.name} game")
    refuse_unused(keys, GAME_FLAGS, "in self_play.other: the sides share their rules, and it may give opponents")
    is_twin = is_symmetric and not keys.keys() & {"start", "model"}
    shares_reward = is_symmetric or not has_own_measures(game)  # the hero's HP is good for only one side
    inherited: dict[str, Any] = options.model_dump(
        mode="json",
        exclude_unset=True,
        include=SHARED_KEYS | ({"start", "model", "supervised"} if is_twin else set()),
        exclude=None if shares_reward else {"reinforcement": {"reward"}},
    )
    other = TrainOptions.read(merged(inherited, keys), {})

    def in_folder(side: TrainOptions, name: str) -> TrainOptions:
        out = options.out and options.out / name
        return side.model_copy(update={"out": out, "resume": options.resume, "self_play": None})

    return (
        Side(own_name, in_folder(options, own_name), game, network),
        Side(other_name, in_folder(other, other_name), other_game, network if is_twin else None),
    )
