"""The service's messages, and what one connection's requests do. docs/battle.md describes them for clients."""

import logging
import random
import uuid
from bisect import bisect
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
from pydantic import ConfigDict, Field, TypeAdapter

from mousehive_core.battle import DUEL
from mousehive_core.battle_log import log_version, logs_legal_actions
from mousehive_core.battle_schema import MAX_ACTIONS, BattleSchema
from mousehive_core.difficulty import Behaviour
from mousehive_core.errors import UserError, one_line
from mousehive_core.grammar import Grammar
from mousehive_core.sampling import Sampling, check_legal, decode
from mousehive_pi.server.records import FinishedBattle, Records, player_id
from mousehive_pi.server.reloader import ModelReloader

MAX_OPEN_BATTLES, MAX_UNRECORDED_MOVES = 64, 2_000  # on one connection
PlayerName = Annotated[str, Field(min_length=1, max_length=128)]

logger = logging.getLogger(__name__)


@pydantic.dataclasses.dataclass(kw_only=True)
class _Request:
    """A dataclass, since pydantic fills one faster than a model."""

    # This holds for the state and its groups too, where a misspelt `status` would count as none.
    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)

    id: Any = None
    player: PlayerName = "anonymous"


@pydantic.dataclasses.dataclass(kw_only=True)
class ActionRequest(_Request):
    type: Literal["action"]
    state: Any = None
    legal: list[Any] | None = None
    observation: list[Any] | None = None


@pydantic.dataclasses.dataclass(kw_only=True)
class MoveRequest(_Request):
    type: Literal["move"]
    state: Any
    action: str


@pydantic.dataclasses.dataclass(kw_only=True)
class OutcomeRequest(_Request):
    type: Literal["outcome"]
    winner: Literal["ai", "player", "draw"]


@pydantic.dataclasses.dataclass(kw_only=True)
class StatusRequest(_Request):
    type: Literal["status"]


Request = ActionRequest | MoveRequest | OutcomeRequest | StatusRequest


def _parser(requests: Any) -> Callable[[str | bytes], Request]:
    return TypeAdapter[Request](Annotated[requests, Field(discriminator="type")]).validator.validate_json


def request_parser(schema: BattleSchema | None) -> Callable[[str | bytes], Request]:
    """Reads a message. With a schema, it checks the state and the actions against that."""
    if schema is None:
        return _parser(Request)
    state_type: Any = schema.state_type
    action_type: Any = schema.action_type

    @pydantic.dataclasses.dataclass(kw_only=True)
    class Action(ActionRequest):
        state: state_type | None = None
        legal: Annotated[list[action_type], Field(min_length=1, max_length=MAX_ACTIONS)] | None = None

    @pydantic.dataclasses.dataclass(kw_only=True)
    class Move(MoveRequest):
        state: state_type
        action: action_type

    return _parser(Action | Move | OutcomeRequest | StatusRequest)


def _idle_action(grammar: Grammar, legal: list[Any] | None) -> list[int]:
    """The last tokens that are allowed: END for the mouse, Interact for the hero, and Stay for a monster."""
    logits = np.arange(grammar.vocabulary, dtype=float)[None]
    mask = None if legal is None else check_legal(legal, grammar)[None]
    tokens = decode(grammar, Sampling(0), np.zeros(grammar.length), logits, logits >= 0, lambda *_: logits, mask)
    return grammar.unpadded(tokens[0].tolist())


@dataclass
class Shared:
    """What all connections use."""

    reloader: ModelReloader
    records: Records
    random: random.Random
    connections: int = 0
    battles: int = 0
    faults: int = 0

    def __post_init__(self) -> None:
        self.schema = self.reloader.schema or DUEL  # a model that plays no battles still answers a status request
        self.parse = request_parser(self.reloader.schema)


@dataclass
class _Battle:
    player: str
    behaviour: Behaviour
    moves: list[tuple[tuple[Any, ...], dict[str, Any], list[str] | None]] = field(default_factory=list)


class Session:
    """One connection, with a battle in progress for each player that it has named."""

    def __init__(self, shared: Shared) -> None:
        self.shared, self.schema, self.battles, self.unrecorded = shared, shared.schema, dict[str, _Battle](), 0

    async def answer(self, request: Request) -> dict[str, Any]:
        if request.type == "status":
            return self._status(request)
        if self.shared.reloader.schema is None:
            return self._play(request)
        if request.type == "outcome":
            return await self._finish(request)
        if request.state is None:
            raise UserError("state is required")
        if request.type == "action" and request.observation is not None:
            raise UserError("a battle model takes a state, and no observation")
        if self.unrecorded >= MAX_UNRECORDED_MOVES:
            raise UserError(f"this connection has {MAX_UNRECORDED_MOVES:,} moves with no outcome: report one")
        if request.type == "move" and self.schema.why_one_sided:
            raise UserError(self.schema.why_one_sided)
        battle, values = self._battle(request.player), self.schema.values(request.state)
        if request.type == "move":
            move: dict[str, Any] = {"actor": "player", "action": request.action}
            battle.moves.append((values, move, None))
        else:
            move = self._choose(battle.behaviour, values, request.legal)
            move["difficulty"] = battle.behaviour.level
            battle.moves.append((values, move, request.legal))
        self.unrecorded += 1
        return move

    def _battle(self, name: str) -> _Battle:
        if name not in self.battles:
            if len(self.battles) >= MAX_OPEN_BATTLES:
                raise UserError(f"this connection has {MAX_OPEN_BATTLES} battles with no outcome: report one")
            player = player_id(name)
            self.shared.records.check_room_for(player)
            self.battles[name] = _Battle(player, Behaviour(self.shared.records.level(player), self.schema))
        return self.battles[name]

    def _choose(self, behaviour: Behaviour, values: tuple[Any, ...], legal: list[str] | None) -> dict[str, Any]:
        names = self.schema.action_names
        allowed = sorted({self.schema.action_indices[name] for name in legal}) if legal else None
        try:
            predicted = self.shared.reloader.probabilities(values)
        except Exception:
            return {"actor": "ai", **self._fault(names[allowed[0] if allowed else 0])}
        if predicted is None:
            odds = behaviour.casual
        else:
            probabilities, top = predicted
            if allowed and top not in allowed:
                top = max(allowed, key=probabilities.__getitem__)
            odds = behaviour.chances(probabilities, top)
        if allowed:  # the floor leaves a choice when all that is legal has no odds
            names, odds = tuple([names[index] for index in allowed]), [odds[index] + 1e-12 for index in allowed]
        sums = list(accumulate(odds))
        index = bisect(sums, self.shared.random.random() * sums[-1], 0, len(sums) - 1)
        return {"actor": "ai", "action": names[index], "fallback": False, "probability": odds[index] / sums[-1]}

    def _fault(self, fallback: Any) -> dict[str, Any]:
        logger.exception("Inference failed, so the fallback action was sent")
        self.shared.faults += 1
        return {"action": fallback, "fallback": True}

    def _play(self, request: Request) -> dict[str, Any]:
        reloader = self.shared.reloader
        assert reloader.model is not None
        if request.type != "action" or request.observation is None:
            raise UserError(
                f"a {reloader.game} model takes only status requests, and action requests with an observation"
            )
        if request.state is not None:
            raise UserError(f"state is for a battle model, and this one plays {reloader.game}")
        try:
            return {"action": reloader.model.act(request.observation, legal=request.legal), "fallback": False}
        except UserError:
            raise
        except Exception:
            return self._fault(_idle_action(reloader.model.spec.grammar, request.legal))

    async def _finish(self, request: OutcomeRequest) -> dict[str, Any]:
        if request.player not in self.battles:
            raise UserError("this player has no battle in progress on this connection")
        shared, battle = self.shared, self.battles[request.player]
        outcome, player_score = {"ai": ("win", 0.0), "draw": ("draw", 0.5), "player": ("loss", 1.0)}[request.winner]
        common = {"battle": f"b{uuid.uuid4().hex}", "player_id": battle.player, "difficulty": battle.behaviour.level}
        common["format_version"] = log_version(self.schema)
        rows, keeps_legal = [], logs_legal_actions(self.schema)
        for values, move, legal in battle.moves:
            logged = (feature.logged(value) for feature, value in zip(self.schema.features, values, strict=True))
            rows.append(common | dict(zip(self.schema.columns, logged, strict=True)) | move | {"outcome": outcome})
            if legal and keeps_legal:
                rows[-1]["legal"] = legal

        shared.records.check_room_for(battle.player)
        try:
            level = await shared.records.add(FinishedBattle(battle.player, player_score, rows))
        except (OSError, UserError) as error:  # the paths are for the service's own log, not for a client
            logger.error("A battle was not recorded: %s", one_line(error))
            raise UserError("the service could not write the battle: send the outcome again later") from None
        del self.battles[request.player]
        self.unrecorded -= len(rows)
        shared.battles += 1
        return {"battle": common["battle"], "recorded": len(rows), "difficulty": level}

    def _status(self, request: StatusRequest) -> dict[str, Any]:
        shared = self.shared
        behaviour = Behaviour(shared.records.level(player_id(request.player)), self.schema)
        counts = {name: getattr(shared, name) for name in ("connections", "battles", "faults")}
        own = {"difficulty": behaviour.level, "behaviour": behaviour.weights}
        return shared.reloader.status() | counts | {"players": len(shared.records.levels)} | own
