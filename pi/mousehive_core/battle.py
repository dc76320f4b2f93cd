"""The default battle schema, which is the duel's, and the schema that a model carries."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from mousehive_core.battle_schema import Action, BattleSchema, Feature
from mousehive_core.errors import UserError
from mousehive_core.files import reporting_damage
from mousehive_core.model_spec import CUSTOM_GAME, ModelSpec

DUEL_GAME = "battle"
# Wide ranges, since clients' own duels may have more health or more rounds than ours.
DUEL = BattleSchema(
    features=(
        Feature("player.health", -1e6, 1e6, scale=100),
        Feature("player.energy", -1e6, 1e6, scale=100),
        Feature("ai.health", -1e6, 1e6, scale=100),
        Feature("ai.energy", -1e6, 1e6, scale=100),
        Feature("round", -1e6, 1e6, scale=20),
        Feature("player.status", 0, 1000, scale=5, count=True),
        Feature("ai.status", 0, 1000, scale=5, count=True),
    ),
    actions=(
        Action("ATTACK", (0.3, 0.8), trait="aggression"),
        Action("DEFEND", (0.5, 0.9), trait="defense"),
        Action("SPECIAL", (0.4, 0.95), trait="ability_usage"),
    ),
)
ACTIONS, scaled = DUEL.action_names, DUEL.scaled


def feature_values(player: Mapping[str, Any], ai: Mapping[str, Any], round: Any) -> tuple[Any, ...]:
    return DUEL.values({"player": player, "ai": ai, "round": round})


def schema_of(spec: ModelSpec) -> BattleSchema | None:
    """None for a model that plays no battles."""
    if spec.game["name"] != CUSTOM_GAME:
        return DUEL if spec.game["name"] == DUEL_GAME else None
    with reporting_damage(Path(spec.source), "a model with a battle schema"):
        schema = TypeAdapter(BattleSchema).validate_python(spec.game["rules"])
        if (schema.size, len(schema.actions)) != (spec.config.state_dim, spec.config.vocab_size):
            raise ValueError("its network has other sizes than its schema")
    return schema


def check_schema(spec: ModelSpec, wanted: BattleSchema) -> None:
    schema = schema_of(spec)
    if schema is None:
        raise UserError(f"{spec.source} plays {spec.game['name']}, which has no battle schema")
    if difference := schema.unlike(wanted):
        raise UserError(f"{spec.source} has another battle schema: {difference}")
