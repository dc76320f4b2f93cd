"""What a battle log teaches: which moves to copy, and which to judge by how their battles ended."""

import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from battle_jax.custom import CustomBattle
from mousehive_core.battle import DUEL
from mousehive_core.battle_log import Row, read_log
from mousehive_core.battle_schema import ArrayFeature, BattleSchema
from policy_jax.data.datasets import Samples
from policy_jax.entry import Shard
from policy_jax.game import Game

ROWS_PER_SHARD = 32_768
RAREST = 0.3  # of an even chance; it caps the weight of a move that was unlikely to be played


def game_schema(game: Game) -> BattleSchema:
    return game.rules if isinstance(game, CustomBattle) else DUEL


def _surprise(
    schema: BattleSchema,
    features: Float[np.ndarray, "rows numbers"],
    levels: Float[np.ndarray, " rows"],
    scores: Float[np.ndarray, " rows"],
) -> Float[np.ndarray, " rows"]:
    """How much better each battle ended than a linear fit to the state and the level predicts."""
    in_array = np.concatenate([np.full(each.size, isinstance(each, ArrayFeature)) for each in schema.features])
    prospects = np.column_stack([features[:, ~in_array], levels, np.ones(len(levels))])
    rest = scores - prospects @ np.linalg.lstsq(prospects, scores)[0]
    # A plain fit to a board's many cells is slow, and explains away the results of a short log. A ridge does neither.
    cells = features[:, in_array] - features[:, in_array].mean(0)
    gram = cells.T @ cells + cells.shape[1] * np.eye(cells.shape[1])
    return rest - cells @ np.linalg.solve(gram, rest @ cells)


def samples_from_log(
    rows: Sequence[Row], schema: BattleSchema = DUEL, winners_only: bool = False
) -> tuple[Samples, Bool[np.ndarray, "samples actions"]]:
    """The samples, and the actions that were legal in each. Fallbacks teach nothing.

    A move that the AI sampled is never copied, since it may have been weakened. Its weight is how much better its
    battle ended than its state and level predict, over the chance that it had. Any other move is an example to
    copy; with `winners_only`, only if its actor won.
    """
    rows = [row for row in rows if not row.fallback]
    features = schema.observations([row.seen_by_actor() for row in rows])
    scores = np.array([row.actor_score for row in rows], np.float32)
    chances = np.array([row.probability for row in rows], np.float32)
    levels = np.array([row.difficulty or 0 for row in rows])

    was_sampled = ~np.isnan(chances)
    weights = np.where(was_sampled, 0, scores == 1 if winners_only else 1).astype(np.float32)
    judged = was_sampled & ~np.isnan(scores)
    if judged.any():
        surprise = _surprise(schema, features[judged], levels[judged], scores[judged])
        weights[judged] = surprise / (len(schema.actions) * chances[judged]).clip(RAREST)

    groups = (row.battle.encode() if row.battle else seen.tobytes() for row, seen in zip(rows, features, strict=True))
    actions = np.array([schema.action_indices[row.action] for row in rows], np.int32)[:, None]
    games = np.fromiter(map(zlib.crc32, groups), np.int64)
    legal = np.zeros((len(rows), len(schema.actions)), bool)
    for mask, row in zip(legal, rows, strict=True):
        mask[[schema.action_indices[name] for name in row.legal_actions]] = True
    return Samples(features, actions, games, scores, weights).rows(weights != 0), legal[weights != 0]


def read_shards(path: Path, game: Game) -> Iterator[Shard]:
    schema = game_schema(game)
    log = read_log(path, schema=schema)
    while rows := list(islice(log, ROWS_PER_SHARD)):
        samples, _ = samples_from_log(rows, schema)
        yield samples, {"skipped": len(rows) - len(samples.game)}
