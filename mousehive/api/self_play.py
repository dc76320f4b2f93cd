"""The settings of the two sides in self-play."""

from typing import Any, NamedTuple

import flax.linen as nn

from mousehive.api.arguments import config_keys, given
from mousehive.options import TrainOptions
from mousehive.options.game import GAME_FLAGS
from mousehive_core.commands import refuse_unused
from mousehive_core.config import merged
from mousehive_core.errors import UserError
from policy_jax import Game

SHARED_KEYS = {"seed", "reinforcement", "precision", "evaluation_games"}
KEYS_OF_THE_WHOLE_RUN = "out", "resume", "seeds", "self_play", "watch", "cluster"


class Side(NamedTuple):
    """`name` is also its folder's."""

    name: str
    options: TrainOptions
    game: Game
    network: nn.Module | None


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
    inherited: dict[str, Any] = options.model_dump(
        mode="json",
        exclude_unset=True,
        include=SHARED_KEYS | ({"start", "model", "supervised"} if is_twin else set()),
        exclude=None if is_symmetric else {"reinforcement": {"reward"}},
    )
    other = TrainOptions.read(merged(inherited, keys), {})

    def in_folder(side: TrainOptions, name: str) -> TrainOptions:
        out = options.out and options.out / name
        return side.model_copy(update={"out": out, "resume": options.resume, "self_play": None})

    return (
        Side(own_name, in_folder(options, own_name), game, network),
        Side(other_name, in_folder(other, other_name), other_game, network if is_twin else None),
    )
