"""A game's observation space, action space and action masks."""

from copy import deepcopy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.vector.utils import batch_space
from jaxtyping import Array, Bool, Float, Int

from mousehive_core.errors import UserError
from mousehive_core.grammar import Grammar
from policy_jax.game import Game, State, observation_shape

LARGEST = np.finfo(np.float32).max  # Gymnasium's checker warns of infinite bounds


class ProgramSpace(MultiDiscrete):
    """Token sequences, of which `sample` gives only valid ones. `batch` adds leading axes."""

    def __init__(self, grammar: Grammar, batch: tuple[int, ...] = (), seed: np.random.Generator | None = None) -> None:
        super().__init__(np.full((*batch, grammar.length), grammar.vocabulary), seed=seed)
        self.grammar = grammar

    def sample(self, mask: Any = None, probability: Any = None) -> Int[np.ndarray, "... tokens"]:
        if mask is not None or probability is not None:
            raise UserError("programs are sampled from their grammar, with no mask or probability")
        tokens, state = np.zeros(self.shape, self.dtype), np.zeros(self.shape[:-1], int)
        used = self.grammar.used_tokens
        for position, masks in enumerate(self.grammar.used_masks):
            tokens[..., position] = used[(masks[state] * self.np_random.uniform(1, 2, masks[state].shape)).argmax(-1)]
            state = self.grammar.transitions[state, tokens[..., position]]
        return tokens


@batch_space.register(ProgramSpace)
def _(space: ProgramSpace, n: int = 1) -> ProgramSpace:
    return ProgramSpace(space.grammar, (n, *space.shape[:-1]), deepcopy(space.np_random))


def action_space(game: Game) -> Discrete | ProgramSpace:
    return Discrete(game.grammar.vocabulary) if game.grammar.length == 1 else ProgramSpace(game.grammar)


def observation_space(game: Game) -> Box:
    """Within the game's `observation_bounds()`, if it has that method."""
    bounds = game.observation_bounds() if hasattr(game, "observation_bounds") else (-LARGEST, LARGEST)
    low, high = (np.full(observation_shape(game), bound, np.float32) for bound in bounds)
    return Box(low, high)


def observe(game: Game, state: State) -> Float[Array, "..."]:
    """The observation in the type of its space, whatever type the game gives."""
    return game.observe(state).astype(jnp.float32)


def action_mask(game: Game, state: State) -> Bool[Array, " mask"]:
    """The actions that would not set `invalid`. For programs, the tokens of each position, end to end."""
    if game.grammar.length > 1:
        return jnp.asarray(_tokens_by_position(game.grammar).ravel())
    actions = jnp.arange(game.grammar.vocabulary, dtype=jnp.int32)[:, None]
    # The compiler keeps only the part of the step that decides `invalid`.
    invalid = jax.vmap(lambda action: game.step(state, action, jax.random.key(0)).invalid)(actions)
    return ~invalid | state.terminated | state.truncated


def _tokens_by_position(grammar: Grammar) -> Bool[np.ndarray, "tokens vocabulary"]:
    states, rows = np.zeros(1, int), []
    for masks in grammar.masks:
        rows.append(masks[states].any(0))
        states = np.unique(grammar.transitions[states][masks[states]])
    return np.stack(rows)
