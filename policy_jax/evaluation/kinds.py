"""Which kind of game each of a rollout's was, such as which maze, for reports that break results down."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Key

from mousehive_core.errors import UserError
from policy_jax.evaluation.episodes import new_episodes
from policy_jax.game import Game, levels_of
from policy_jax.policy import Policy
from policy_jax.pytrees import Traced

BLOCK = 4096


@jax.jit
def _block_of_kinds(traced: Traced, root: Key[Array, ""], first: Int[Array, ""]) -> Int[Array, " block"]:
    # The compiler keeps only the part of `init` that decides the kind.
    game = traced.value
    return jax.vmap(game.kind)(new_episodes(game, root, first + jnp.arange(BLOCK, dtype=jnp.int32)).state)


def kinds_played(game: Game, root: Key[Array, ""], games: int) -> Int[np.ndarray, " games"] | None:
    """Indices into `game.kinds`, from `game.kind(state)`. None for a game that names no kinds."""
    names = game.kinds
    if not names:
        return None
    blocks = [_block_of_kinds(Traced(game), root, np.int32(first)) for first in range(0, games, BLOCK)]
    kinds = np.concatenate(blocks)[:games]
    if not 0 <= kinds.min() <= kinds.max() < len(names):
        raise UserError(f"a game's kind is not an index into its {len(names)} kinds: {', '.join(names):.80}")
    return kinds.astype(np.min_scalar_type(len(names)))


def kinds_trained_on(game: Game, policy: Policy) -> Bool[np.ndarray, " kinds"] | None:
    """For each of the game's fixed levels, whether the policy trained on it. None if it trained on none of them."""
    if not policy.trained_on:
        return None
    is_known = np.array([level in policy.trained_on for level in levels_of(game)])
    return is_known if is_known.any() else None
