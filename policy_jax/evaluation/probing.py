"""Asks any policy what it would do, by letting it act."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Key, PyTree, UInt32

from policy_jax.batching import in_batches
from policy_jax.checks import typed_keys
from policy_jax.game import Game, State
from policy_jax.policy import Policy
from policy_jax.pytrees import Traced

DRAWS, LARGEST_BATCH = 32, 16


class Situation(NamedTuple):
    """All that a decision rests on: a state, and the policy's memory if it has one."""

    state: State
    memory: PyTree


class Likely(NamedTuple):
    tokens: Int[np.ndarray, " length"]
    chance: float


class Effects(NamedTuple):
    """For each changed state: the chance that the decision differs, and the change in value."""

    decision: Float[np.ndarray, " changes"]
    value: Float[np.ndarray, " changes"] | None = None


def stacked(rows: Sequence[PyTree]) -> PyTree:
    """In the first row's types, so that a change may write a plain number."""
    return jax.tree.map(lambda *leaves: np.array(leaves, np.asarray(leaves[0]).dtype), *rows)


def _actions(game: Game, policy: Policy, rows: Situation, keys: UInt32[Array, "batch 2"]) -> Int[Array, "batch _"]:
    return policy.decide(game.grammar, rows.state, typed_keys(keys), rows.memory)[0]


_compiled_actions = jax.jit(_actions)


@jax.jit
def _key_and_others(key: Key[Array, ""]) -> UInt32[Array, "draws 2"]:
    return jax.random.key_data(jnp.concatenate([key[None], jax.random.split(key, DRAWS - 1)]))


@jax.jit
def _compiled_figures(explain: Traced, params: PyTree, states: State) -> dict[str, Array]:
    return explain.value(params, states)


def figures(policy: Policy, state: State) -> dict[str, float]:
    """A policy's own numbers about its decision."""
    if policy.explain is None:
        return {}
    found = jax.device_get(_compiled_figures(Traced(policy.explain), policy.params, stacked([state])))
    return {name: column[0].item() for name, column in found.items()}


class PolicyProbe:
    """Chances are frequencies over `DRAWS` keys. A change has effect 1 if the same key then gives another action."""

    def __init__(self, game: Game, policy: Policy) -> None:
        self.game, self.policy = game, policy
        self.notes = [
            f"{policy.name} has no learned value or attention to show: only a network that plays unaided does.",
            f"Its chances are counted over {DRAWS} draws, and a change either alters its action or does not.",
        ]

    def _act(
        self, situations: Sequence[Situation], keys: UInt32[np.ndarray, "rows 2"]
    ) -> Int[np.ndarray, "rows length"]:
        policy, batch = self.policy, min(self.policy.cpu_envs, LARGEST_BATCH)
        act = partial(_actions if policy.on_host else _compiled_actions, self.game, policy)
        actions = in_batches(act, batch, stacked(situations), keys)
        return self.game.grammar.padded(actions)

    def likeliest(self, now: Situation, key: Key[Array, ""], top: int) -> list[Likely]:
        actions = self._act([now] * DRAWS, np.asarray(_key_and_others(key)))
        counts = Counter(map(tuple, actions.tolist()))
        return [Likely(np.array(tokens, np.int32), count / DRAWS) for tokens, count in counts.most_common(top)]

    def effects(self, now: Situation, key: Key[Array, ""], best: np.ndarray, changed: Sequence[Situation]) -> Effects:
        keys = np.asarray(_key_and_others(key))[:1].repeat(1 + len(changed), 0)
        actions = self._act([now, *changed], keys)
        return Effects((actions[1:] != actions[0]).any(1).astype(float))

    def values(self, situations: Sequence[Situation]) -> list[float] | None:
        return None

    def attention(self, now: Situation, best: np.ndarray, view: Any) -> list:
        return []
