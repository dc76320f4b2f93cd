"""A battle as the AI sees it: three actions, and seven features."""

from collections.abc import Mapping
from operator import truediv
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import BeforeValidator, Field
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

ACTIONS = ("ATTACK", "DEFEND", "SPECIAL")
# Each feature's column in a log, and what it is divided by.
FEATURES = {
    "player_health": 100,
    "player_energy": 100,
    "ai_health": 100,
    "ai_energy": 100,
    "round": 20,
    "player_status": 5,
    "ai_status": 5,
}


def _action_name(value: Any) -> Any:
    text = str(value).strip().upper()
    return dict(zip("012", ACTIONS, strict=True)).get(text, text)


Amount = Annotated[float, Field(ge=-1e6, le=1e6)]
StatusCount = Annotated[int, Field(ge=0, le=1000), BeforeValidator(lambda v: len(v) if isinstance(v, list) else v)]
Action: TypeAlias = Annotated[Literal["ATTACK", "DEFEND", "SPECIAL"], BeforeValidator(_action_name)]


class Fighter(TypedDict):
    health: Amount
    energy: Amount
    status: Annotated[StatusCount, Field(default=0)]


class BattleState(TypedDict):
    player: Fighter
    ai: Fighter
    round: Amount


def feature_values(player: Mapping[str, Any], ai: Mapping[str, Any], round: Any) -> tuple[Any, ...]:
    """In the order of `FEATURES`."""
    return player["health"], player["energy"], ai["health"], ai["energy"], round, player["status"], ai["status"]


def scaled(values: tuple[Any, ...]) -> list[Any]:
    """The network's inputs, from numbers or arrays in the order of `FEATURES`."""
    return list(map(truediv, values, FEATURES.values()))
