"""The hero's minimax search, with alpha-beta's exact move and counts.

Pruning branches cannot be vectorised, so each ply is expanded whole, as new leading axes with the games on
the last. What alpha-beta would have visited follows from the values afterwards.
"""

from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Bool, Int, Key

from hive_jax.maps import CELLS, Board
from hive_jax.rules import Rules
from hive_jax.state import ACTIONS, Fight, HiveState, Monster, hero_tries, in_view, monster_tries
from mousehive_core.errors import UserError
from policy_jax.batching import select, take, with_rank
from policy_jax.checks import batch_size, check_shape
from policy_jax.devices import fusion_barrier
from policy_jax.game import Game
from policy_jax.loops import map_by_group
from policy_jax.policy import Policy

MAX_DEPTH, MAX_LEAVES, MAX_WEIGHT = 5, 20_000_000, 50
ENDING_VALUE = 10_000
THREAT_RADIUS, THREAT_PER_HEALTH, RESOURCE_PER_AMMO = 6, 10, 5
STEPS = 5  # that a monster can take, staying included


class HeroWeights(NamedTuple):
    """Whole numbers from 0 to `MAX_WEIGHT`. Only `resource` counts in the hero's favour."""

    objective: Int[ArrayLike, "..."] = 10
    threat: Int[ArrayLike, "..."] = 2
    resource: Int[ArrayLike, "..."] = 1
    loop: Int[ArrayLike, "..."] = 5


DEFAULT_WEIGHTS = HeroWeights()


class Decision(NamedTuple):
    """The move and its value for each game. `nodes` and `pruned` are None unless asked for."""

    action: Int[Array, " games"]
    value: Int[Array, " games"]
    nodes: Int[Array, " games"] | None = None
    pruned: Int[Array, " games"] | None = None


class _Ply(NamedTuple):
    """A ply's nodes. The first `axes` axes choose among siblings, and the rest name their parent."""

    axes: int
    legal: Bool[Array, "..."]
    ended: Bool[Array, "..."]
    values: Int[Array, "..."]


def leaves(depth: int, monsters: int) -> int:
    return len(ACTIONS) ** ((depth + 1) // 2) * STEPS ** (monsters * (depth // 2))


def check_depth(rules: Rules, depth: int) -> None:
    if not 1 <= depth <= MAX_DEPTH:
        raise UserError(f"depth must be from 1 to {MAX_DEPTH}, not {depth}")
    monsters = len(rules.layout.monsters)
    if leaves(depth, monsters) > MAX_LEAVES:
        raise UserError(
            f"depth {depth} with {monsters} monsters makes a tree of {leaves(depth, monsters):,} leaves, "
            f"past the limit of {MAX_LEAVES:,}: lower the depth, or use fewer monsters"
        )


def _largest_evaluation(rules: Rules, weights: HeroWeights) -> Any:
    threat = THREAT_RADIUS + THREAT_PER_HEALTH * rules.monster_health * len(rules.layout.monsters)
    largest_terms = 2 * CELLS, threat, rules.hp + RESOURCE_PER_AMMO * rules.ammo, rules.max_turns + 1
    return sum(weight * term for weight, term in zip(weights, largest_terms, strict=True))


class _Tree(NamedTuple):
    """What every node of a block of searches shares. `games` picks each search's tables from `states`."""

    rules: Rules
    depth: int
    board: Board
    states: HiveState
    games: Int[Array, " block"]
    weights: HeroWeights
    ending_value: Int[Array, " block"]

    def evaluate(self, fight: Fight) -> Int[Array, "..."]:
        cell = fight.hero.flat
        weights = with_rank(self.weights, cell.ndim)
        objective = self.states.board.to_go.at[self.games, fight.has_gem.astype(jnp.int32), cell].get(mode="clip")
        loop = self.states.visits.at[self.games, cell].get(mode="clip")
        threat = jnp.maximum(0, THREAT_RADIUS - fight.nearest_monster()) + THREAT_PER_HEALTH * fight.monster_health
        resource = fight.hp + RESOURCE_PER_AMMO * fight.ammo
        place = fusion_barrier(-objective.astype(fight.hp.dtype) * weights.objective - loop * weights.loop)
        return place - threat * weights.threat + resource * weights.resource

    def expand(self, fight: Fight, ply: int, rank: int) -> list[_Ply]:
        """This ply and all below it, for parents that have `rank` axes."""
        hero_moves = ply % 2 == 1
        axes = 1 if hero_moves else len(fight.monsters)
        rank += axes
        turns_to_spare = (self.depth - ply) // 2  # so that a sooner ending counts for more
        fight, board, ending_value = with_rank((fight, self.board, self.ending_value + turns_to_spare), rank)
        if hero_moves:
            fight, legal = hero_tries(self.rules, board, fight, _choices(len(ACTIONS), 0, rank))
            ended = fight.escaped(board)
        else:
            legal = jnp.bool(True)
            for index in range(axes):
                steps = _choices(STEPS, index, rank)
                fight, legal_step = monster_tries(self.rules, board, fight, index, steps)
                legal &= legal_step
            ended, ending_value = fight.hp <= 0, -ending_value

        if ply == self.depth:
            below, values = [], self.evaluate(fight)
        else:
            below = self.expand(fusion_barrier(fight), ply + 1, rank)
            values = _best(below[0], maximise=not hero_moves)
        worst = np.iinfo(values.dtype).min if hero_moves else np.iinfo(values.dtype).max
        values = jnp.where(legal, jnp.where(ended, ending_value, values), worst)
        return [_Ply(axes, legal, ended, values), *below]


def _choices(count: int, axis: int, rank: int) -> Int[Array, "..."]:
    return jnp.arange(count, dtype=jnp.int16).reshape([count if other == axis else 1 for other in range(rank)])


def _best(ply: _Ply, maximise: bool) -> Int[Array, "..."]:
    values = ply.values
    for _ in range(ply.axes):
        values = reduce(jnp.maximum if maximise else jnp.minimum, fusion_barrier(values))
    return values


def _alpha_beta_counts(plies: list[_Ply]) -> tuple[Int[Array, " games"], Int[Array, " games"]]:
    """Alpha-beta visits a child unless an elder sibling's value has already closed the parent's window."""
    games, limits = plies[0].values.shape[-1], np.iinfo(plies[0].values.dtype)
    alpha, beta = (jnp.full((1, games), limit, limits.dtype) for limit in (limits.min, limits.max))
    expanded = jnp.ones((1, games), bool)
    nodes = pruned = jnp.zeros(games, jnp.int32)
    for index, ply in enumerate(plies):
        siblings = (-1, expanded.size)
        values, legal, ended = (
            jnp.broadcast_to(a, ply.values.shape).reshape(siblings) for a in (ply.values, ply.legal, ply.ended)
        )
        if index % 2 == 0:
            alpha = jax.lax.cummax(jnp.concatenate([alpha, values[:-1]]))
        else:
            beta = jax.lax.cummin(jnp.concatenate([beta, values[:-1]]))
        visited = expanded & legal & (alpha < beta)
        nodes += visited.reshape(-1, games).sum(0, dtype=jnp.int32)
        pruned += (expanded & legal & ~visited).reshape(-1, games).sum(0, dtype=jnp.int32)
        alpha, beta, expanded = (a.reshape(1, -1) for a in jnp.broadcast_arrays(alpha, beta, visited & ~ended))
    return nodes, pruned


def _living_first(monsters: tuple[Monster, ...]) -> tuple[Monster, ...]:
    ordered = list(monsters)
    for end in range(len(ordered) - 1, 0, -1):
        for i in range(end):
            first, second = ordered[i], ordered[i + 1]
            ordered[i], ordered[i + 1] = select(first.alive, (first, second), (second, first))
    return tuple(ordered)


def search(
    rules: Rules, states: HiveState, weights: HeroWeights = DEFAULT_WEIGHTS, depth: int = 3, counts: bool = False
) -> Decision:
    """Searches a batch of states. Each weight is a scalar, or one number a game, and may be traced."""
    check_depth(rules, depth)
    games = batch_size(states)
    for weight in weights:
        check_shape(jnp.atleast_1d(weight), ({1, games},), f"a weight is one number, or one for each of {games} games")
    fits_int16 = _largest_evaluation(rules, HeroWeights(*[MAX_WEIGHT] * 4)) + MAX_DEPTH < np.iinfo(np.int16).max
    dtype = jnp.int16 if fits_int16 else jnp.int32
    weights = HeroWeights(*(jnp.broadcast_to(jnp.clip(w, 0, MAX_WEIGHT), games).astype(dtype) for w in weights))
    fight = in_view(rules, states.fight)
    fight = fight._replace(monsters=_living_first(fight.monsters))
    fight = jax.tree.map(lambda leaf: leaf if leaf.dtype == bool else leaf.astype(dtype), fight)

    def search_block(group: int, block: Int[Array, " block"]) -> Decision:
        root = fight._replace(monsters=fight.monsters[: group + 1])
        board, root, own_weights = fusion_barrier(take((states.board, root, weights), block))
        ending_value = jnp.maximum(ENDING_VALUE, _largest_evaluation(rules, own_weights) + 1)
        plies = _Tree(rules, depth, board, states, block, own_weights, ending_value).expand(root, 1, 1)
        action = jax.lax.argmax(plies[0].values, 0, jnp.int32)
        value = plies[0].values.max(0).astype(jnp.int32)
        nodes, pruned = _alpha_beta_counts(plies) if counts else (None, None)
        return Decision(action, value, nodes, pruned)

    # Most heroes see few monsters, and each one fewer makes the swarm's ply five times narrower.
    in_sight = sum(monster.alive.astype(jnp.int32) for monster in fight.monsters)
    costs = [leaves(depth, count) for count in range(1, len(fight.monsters) + 1)]
    blank = Decision(*jnp.zeros((4 if counts else 2, games), jnp.int32))
    return map_by_group(search_block, jnp.maximum(in_sight - 1, 0), costs, blank)


def minimax(game: Game, weights: HeroWeights = DEFAULT_WEIGHTS, depth: int = 3) -> Policy:
    """The hero that searches `depth` plies, against the monsters in view."""
    check_depth(game.rules, depth)
    if any(weight not in range(MAX_WEIGHT + 1) for weight in np.array(weights).tolist()):
        raise UserError(f"the hero's weights must be whole numbers from 0 to {MAX_WEIGHT}, not {list(weights)}")

    act, explain = Partial(_searched, game.rules, depth), Partial(_figures, game.rules, depth)
    params = HeroWeights(*np.array(weights, np.int32))
    is_small = leaves(depth, len(game.rules.layout.monsters)) < 100_000
    envs = 1024 if is_small else 16
    return Policy(act, params, "minimax", "observation", envs, explain=explain, game=game, settings={"depth": depth})


def _searched(
    rules: Rules, depth: int, weights: HeroWeights, states: HiveState, _: Key[Array, " games"]
) -> Int[Array, "games 1"]:
    return search(rules, states, weights, depth).action[:, None]


def _figures(rules: Rules, depth: int, weights: HeroWeights, states: HiveState) -> dict[str, Array]:
    decision = search(rules, states, weights, depth, counts=True)._asdict()
    return {name: decision[name] for name in ("value", "nodes", "pruned")}
