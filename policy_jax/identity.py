"""What makes saved work the same work.

Names and source text cannot tell: a subclass keeps its game's name, and a comment changes the text. Behaviour can. So
beside their settings, runs, datasets and searches store what their game, policy and network give on a few fixed keys.
"""

import json
import zlib
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Key, PyTree

from mousehive_core.config import differences
from mousehive_core.errors import UserError
from policy_jax import devices
from policy_jax.evaluation.episodes import Decision, EpisodeState, Turn, new_episodes, play_turns, recording
from policy_jax.game import Game, describe_game, random_action
from policy_jax.policy import Policy, innermost_function
from policy_jax.randomness import Purpose, root_key

if TYPE_CHECKING:  # Flax takes seconds to import
    from policy_jax.nn.decoding import Decoder
    from policy_jax.nn.model import Model

BEHAVIOUR, ALGORITHM = "behaviour", "algorithm"
GAMES, LONGEST_GAME, OBSERVATIONS = 16, 256, 2
TOLERANCE = 1e-4  # of a figure's largest value, so that another device or version of JAX still resumes
ALGORITHM_TOLERANCE = 0.05  # a step of training rounds in other ways on other devices
BUILT_IN_PACKAGES = {"mouse_jax", "hive_jax", "battle_jax"}
QUICK_TO_COMPILE = {"xla_backend_optimization_level": 0}


def identity_of(game: Game, policy: Policy | None = None, model: "Model | None" = None) -> dict[str, Any]:
    """As JSON data: the game with its opponents, a policy that plays it, and a network with its first weights."""
    behaviour = {}
    with devices.compiling_for(devices.local_mesh(), 0), jax.default_matmul_precision("highest"):
        if game.endings:  # a game that is only known from logs has none, and cannot be played
            behaviour["game, opponent or policy" if policy else "game or opponent"] = _played(game, policy)
        if model:
            behaviour["network or starting weights"] = _ask(model.decoder(), model.variables)
    figures = {name: np.nan_to_num(rows).tolist() for name, rows in behaviour.items()}
    return {"game": describe_game(game), **game.describe_opponents(), BEHAVIOUR: figures}


def _is_built_in(game: Game, policy: Policy | None) -> bool:
    code: list[Any] = [type(game)]
    if policy:
        code += [innermost_function(policy), type(policy.game)]
    packages = {str(getattr(part, "__module__", "")).split(".")[0] for part in code}
    return packages <= BUILT_IN_PACKAGES and not game.describe_opponents()


def _played(game: Game, policy: Policy | None) -> Float[np.ndarray, "figures games"]:
    """For a built-in game and planner a checksum will do, which saves seconds of compiling."""
    if _is_built_in(game, policy):
        described = json.dumps(policy and [policy.name, policy.settings, policy.fingerprint()], sort_keys=True)
        return np.array([list(zlib.crc32(described.encode()).to_bytes(4))], float)
    return np.concatenate([_play(each, policy and policy.for_game(each)) for each, _ in game.one_by_one()], 1)


def _weighted_sums(rows: PyTree) -> Float[Array, " rows"]:
    """A number for each row, which changes if any of its entries changes or moves."""
    flat = jnp.concatenate([leaf.reshape(len(leaf), -1).astype(jnp.float32) for leaf in jax.tree.leaves(rows)], 1)
    return (flat * (1 + jnp.arange(flat.shape[1], dtype=jnp.int32) % 13)[None].astype(jnp.float32)).sum(1)


@partial(jax.jit, compiler_options=QUICK_TO_COMPILE)
def _play(game: Game, policy: Policy | None) -> Float[Array, "figures games"]:
    """A policy plays half the games. The rest are played at random, which reaches more of the rules."""

    def decide(_: None, episodes: EpisodeState, keys: Key[Array, " games"]) -> Decision:
        actions = jax.vmap(partial(random_action, game))(episodes.state, keys)
        if policy is None:
            return Decision(actions)
        chosen, memory = policy.decide(game.grammar, episodes.state, keys, episodes.memory)
        return Decision(jnp.where(jnp.arange(GAMES)[:, None] % 2 == 0, chosen, actions), memory)

    def figures(turn: Turn) -> Float[Array, "figures games"]:
        before, after = turn.before.state, turn.after.state
        measures = jax.vmap(game.outcome)(after), jax.vmap(game.progress)(after)
        parts = jax.vmap(game.observe)(before), turn.actions, after.reward, measures, turn.after.turn
        return jnp.where(turn.before.ended[None], 0, jnp.stack([_weighted_sums(part) for part in parts]))

    openings = new_episodes(game, root_key(0, Purpose.IDENTITY), jnp.arange(GAMES, dtype=jnp.int32), policy)
    return play_turns(game, decide, recording(figures), openings, min(game.max_turns, LONGEST_GAME))[2].sum(0)


@partial(jax.jit, static_argnums=0, compiler_options=QUICK_TO_COMPILE)
def _ask(decoder: "Decoder", variables: PyTree) -> Float[Array, "figures observations"]:
    def disturbed(weights: Array) -> Array:  # a layer that starts at zero would hide what lies before it
        pattern = jnp.arange(weights.size, dtype=jnp.int32).reshape(weights.shape) % 7 - 3
        return weights + pattern.astype(weights.dtype) / (32 * (weights.shape or (1,))[0] ** 0.5)

    variables = variables | {"params": jax.tree.map(disturbed, variables["params"])}
    shape, grammar = (OBSERVATIONS, *decoder.observation_shape), decoder.grammar
    observations = jax.random.uniform(root_key(0, Purpose.IDENTITY), shape, jnp.float32)
    actions = jnp.full((OBSERVATIONS, grammar.length), grammar.used_tokens[0], jnp.int32)
    memory = decoder.remember(variables, observations[::-1], decoder.initial_memory(variables, OBSERVATIONS))
    log_probabilities, _, values = decoder.distributions(variables, observations, actions, memory=memory)
    sown = decoder.sown_losses(variables, observations, actions, memory=memory)
    return jnp.stack([_weighted_sums(jnp.exp(log_probabilities)), _weighted_sums((abs(values) + 1, sown))])


def cannot_resume(place: Path, change: str, evidence: str) -> UserError:
    return UserError(f"cannot resume {place} with {change}: {evidence}")


def _is_close(stored: Any, wanted: Any, tolerance: float) -> bool:
    """Whether two tables of figures agree, each row to within a share of its largest value."""
    old, new = np.array(stored, float), np.array(wanted, float)
    return old.shape == new.shape and bool(
        (abs(old - new) <= tolerance * abs(old).max(-1, initial=0.01, keepdims=True)).all()
    )


def check_same_work(
    place: Path, stored: dict[str, Any], wanted: dict[str, Any], may_be_absent: Collection[str] = ()
) -> None:
    """Refuses to go on with other work than `place` holds.

    Earlier releases stored no behaviour, no class, and none of the keys `may_be_absent`.
    """
    ignored = (BEHAVIOUR,) if BEHAVIOUR in stored else (BEHAVIOUR, "class", *set(may_be_absent) - stored.keys())
    if changes := differences(stored, wanted, ignore=ignored):
        raise cannot_resume(place, "other settings", f"there, {'; '.join(changes[:3])}")
    for name, figures in stored.get(BEHAVIOUR, {}).items():
        tolerance = ALGORITHM_TOLERANCE if name == ALGORITHM else TOLERANCE
        if not _is_close(figures, wanted[BEHAVIOUR].get(name, []), tolerance):
            raise cannot_resume(place, f"another {name}", "on the same inputs, it gives other results than it did")
