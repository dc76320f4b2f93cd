"""Lets a PyTorch or TFLite model play inside a JAX rollout, by calling back to the host each turn.

It gets the same sampling noise as the Flax model would, so the same weights play the same games.
"""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, Key

from mousehive_pi.model_spec import ModelSpec
from mousehive_pi.sampling import Sampling
from policy_jax.game import Game, Policy, State
from policy_jax.model.decoding import gumbel_noise
from policy_jax.model.model import check_same_game

_ONE_AT_A_TIME = threading.Lock()  # each device calls from its own thread


class Hosted(NamedTuple):
    """Both functions take a batch of observations in NumPy; `sample` also takes a `Sampling` and noise."""

    spec: ModelSpec
    sample: Callable[[np.ndarray, Sampling, np.ndarray], np.ndarray]
    logits: Callable[[np.ndarray], np.ndarray]

    def first_logits(self, _: None, observations: Float[Array, "batch ..."]) -> Float[Array, "batch vocabulary"]:
        logits = jax.ShapeDtypeStruct((len(observations), self.spec.grammar.vocabulary), np.float32)
        return _on_host(self.logits, logits, observations)

    def policy(self, game: Game, sampling: Sampling, name: str) -> Policy:
        check_same_game(self.spec, game, name)

        def act(_: None, states: State, keys: Key[Array, " games"]) -> Int[Array, "games tokens"]:
            actions = jax.ShapeDtypeStruct((len(keys), game.grammar.length), np.int32)
            inputs = jax.vmap(game.observe)(states), gumbel_noise(game.grammar, keys)
            return _on_host(lambda seen, noise: self.sample(seen, sampling, noise), actions, *inputs)

        return Policy(act, None, name, "observation", 64)


def _on_host(function: Callable[..., np.ndarray], result: jax.ShapeDtypeStruct, *inputs: Array) -> Array:
    def call(*arrays: Array) -> np.ndarray:
        with _ONE_AT_A_TIME:
            return function(*map(np.array, arrays))

    return jax.pure_callback(call, result, *inputs)


def open_torch(path: Path) -> Hosted:
    import torch

    import policy_torch

    model, spec = policy_torch.load(path)
    return Hosted(
        spec,
        lambda observations, *how: model.sample(torch.from_numpy(observations), spec.grammar, *how),
        lambda observations: model.start(torch.from_numpy(observations))[0].logits[:, 0].detach().numpy(),
    )


def open_tflite(path: Path) -> Hosted:
    from mousehive_pi.runtime import Model

    model = Model.load(path)

    def sample(observations: np.ndarray, sampling: Sampling, noise: np.ndarray) -> np.ndarray:
        return np.stack([model.sample(seen, sampling, noise[:, game, None]) for game, seen in enumerate(observations)])

    return Hosted(model.spec, sample, lambda batch: np.concatenate([model.prefill(seen)["logits"] for seen in batch]))
