"""A game's observation space, action space and action masks."""

from copy import deepcopy
from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.vector.utils import batch_space
from jaxtyping import Array, Bool, Float, Int

from mousehive_core.errors import UserError
from mousehive_core.grammar import Grammar
from policy_jax.game import Game, State, observation_shape


class ProgramSpace(MultiDiscrete):
    """Token sequences, of which `sample` gives only valid ones. `batch` adds leading axes."""

    def __init__(self, grammar: Grammar, batch: tuple[int, ...] = (), seed: np.random.Generator | None = None) -> None:
        super().__init__(np.full((*batch, grammar.length), grammar.vocabulary), seed=seed)
        self.grammar = grammar

    def sample(self, mask: Any = None, probability: Any = None) -> Int[np.ndarray, "... tokens"]:
        """`mask` has a row of 0s and 1s for each position, which narrows what the grammar allows if it can."""
        if probability is not None:
            raise UserError("programs are sampled from their grammar, with no probability")
        tokens, state = np.zeros(self.shape, self.dtype), np.zeros(self.shape[:-1], int)
        used = self.grammar.used_tokens
        for position, masks in enumerate(self.grammar.used_masks):
            scores = self.np_random.uniform(1, 2, masks[state].shape)
            if mask is not None:
                scores += np.asarray(mask)[..., position, used]
            tokens[..., position] = used[(masks[state] * scores).argmax(-1)]
            state = self.grammar.transitions[state, tokens[..., position]]
        return tokens


@batch_space.register(ProgramSpace)
def _(space: ProgramSpace, n: int = 1) -> ProgramSpace:
    return ProgramSpace(space.grammar, (n, *space.shape[:-1]), deepcopy(space.np_random))


def action_space(game: Game) -> Discrete | ProgramSpace:
    return Discrete(game.grammar.vocabulary) if game.grammar.length == 1 else ProgramSpace(game.grammar)


def observation_space(game: Game) -> Box:
    bounds = game.observation_bounds()
    low, high = (np.full(observation_shape(game), bound, np.float32) for bound in bounds)
    return Box(low, high)


def observe(game: Game, state: State) -> Float[Array, "..."]:
    """The observation in the type of its space, whatever type the game gives."""
    return game.observe(state).astype(jnp.float32)


def action_mask(game: Game, state: State) -> Bool[Array, " mask"]:
    """The actions that would not set `invalid`. For programs, the tokens of each position, end to end."""
    legal = game.legal_actions(state)
    if game.grammar.length > 1:
        return legal.ravel()
    return legal | state.terminated | state.truncated  # a masked sampler needs a choice, even when none counts
