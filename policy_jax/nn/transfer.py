"""Lets a network play other rules than it was trained under. Its weights stay, and its tables become the game's."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from mousehive_core.errors import UserError
from mousehive_core.model_spec import ModelConfig, ModelSpec
from policy_jax.game import Features, Game, describe_game, every_rule, observation_shape

LONGEST_SHOWN = 40  # characters of a rule's value


def changed_rules(spec: ModelSpec, game: Game) -> dict[str, str]:
    """Each rule that differs from the model's training, and how. A game that changes what a token means is refused."""
    if spec.game["name"] != game.name:
        raise UserError(f"{spec.source} plays the {spec.game['name']} game, not {game.name}")
    trained, played = every_rule(game, spec.game["rules"]), every_rule(game)
    changes = {
        rule: _describe_change(rule, trained.get(rule), played.get(rule))
        for rule in played | trained
        if trained.get(rule) != played.get(rule)
    }
    for rule in changes.keys() & set(game.token_rules):
        raise UserError(
            f"{spec.source} was made under other rules, which give its tokens another meaning: {changes[rule]}"
        )
    if spec.game.get("class", game.class_name) != game.class_name:
        changes["class"] = f"the game is {game.class_name}, and was {spec.game['class']} in training"
    return changes


def _describe_change(rule: str, trained: Any, played: Any) -> str:
    old, new = json.dumps(trained), json.dumps(played)
    if max(len(old), len(new)) > LONGEST_SHOWN or None in (trained, played):
        return f"{rule} is not as in training"
    return f"{rule} is {new}, and was {old} in training"


def levels_trained_on(spec: ModelSpec, game: Game) -> frozenset[str]:
    return frozenset(game.levels_in(spec.game["rules"]) if spec.trained_on is None else spec.trained_on)


def with_levels(spec: ModelSpec, game: Game, levels: Iterable[str] = ()) -> ModelSpec:
    """The spec with a full record of what it has trained on, to which these levels are added."""
    return replace(spec, trained_on=tuple(sorted(levels_trained_on(spec, game).union(levels))))


def keeps_its_tables(spec: ModelSpec, game: Game) -> bool:
    """Whether at most the opponent differs from the model's training."""
    return changed_rules(spec, game).keys() <= set(game.opponent_rules)


def features_for(spec: ModelSpec, game: Game) -> Features:
    """The game's features, of the kind that the model reads."""
    try:
        features = game.features_like(spec.config.table_shapes.keys())
    except UserError as error:
        raise UserError(f"{spec.source} cannot play this game: {error}") from None
    return features.for_network(bool(spec.config.table_shapes))


def fitted(spec: ModelSpec, tables: dict[str, Any], game: Game) -> tuple[ModelSpec, dict[str, Any]]:
    """The spec and the tables with which a model's weights play this game. Whether they fit is still to be checked."""
    if keeps_its_tables(spec, game):
        return replace(spec, game=describe_game(game)), tables
    spec = with_levels(spec, game)  # while `spec.game` still says where it trained
    features = features_for(spec, game)
    if "encounters" in tables:
        features = features._replace(tables=features.tables | _node_inputs(tables, features.tables))
    unset = ModelConfig.model_construct(set(), **dict(spec.config))  # so that the game may decide its keys anew
    config = unset.for_game(observation_shape(game), game.grammar, features.tables, features.segments)
    spec = replace(spec, config=config, grammar=game.grammar, game=describe_game(game), constants=features.constants)
    return spec, features.tables


def check_same_inputs(spec: ModelSpec, trained_on: Game, game: Game) -> None:
    """For a model whose tables cannot be replaced: refuses a game that needs others."""
    old, new = features_for(spec, trained_on).tables, features_for(spec, game).tables
    is_same = old.keys() == new.keys() and all(np.array_equal(old[name], new[name]) for name in old)
    if (
        not is_same
        or observation_shape(game) != spec.config.observation_shape
        or game.grammar.length != spec.grammar.length
    ):
        changes = "; ".join(changed_rules(spec, game).values())
        raise UserError(
            f"{spec.source} was exported for other rules ({changes}): play its checkpoint, or export that for them"
        )


def _node_inputs(old: dict[str, Any], new: dict[str, Any]) -> dict[str, np.ndarray]:
    """A network has an input for each node of its own graph. A node of another takes that of the same place, if any."""
    if "node_inputs" not in old and np.array_equal(old["node_at"], new["node_at"]):
        return {}
    inputs = np.array(old.get("node_inputs", np.eye(len(old["around"]), dtype=np.float32)))
    inputs[-1] = inputs[:-1].mean(0)  # the last node is nowhere, and stands for places that had none
    moved = np.empty((len(new["around"]), inputs.shape[1]), np.float32)
    moved[new["node_at"]] = inputs[old["node_at"]]
    return {"node_inputs": moved}
