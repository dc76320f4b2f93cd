"""Lets a PyTorch or TFLite model play inside a JAX rollout, by calling back to the host each turn.

It gets the same sampling noise as the Flax model would, so the same weights play the same games.
"""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Int, Key

from mousehive_pi.model_spec import ModelSpec
from mousehive_pi.sampling import Sampling
from policy_jax.game import Game, Policy, State
from policy_jax.model.decoding import gumbel_noise
from policy_jax.model.model import check_same_game


class Hosted(NamedTuple):
    """`sample` takes a batch of observations, a `Sampling` and noise, all in NumPy."""

    spec: ModelSpec
    sample: Callable[[np.ndarray, Sampling, np.ndarray], np.ndarray]

    def policy(self, game: Game, sampling: Sampling, name: str) -> Policy:
        check_same_game(self.spec, game, name)
        lock = threading.Lock()  # each device calls from its own thread

        def on_host(observations: Array, noise: Array) -> np.ndarray:
            with lock:
                return self.sample(np.array(observations), sampling, np.asarray(noise))

        def act(_: None, states: State, keys: Key[Array, " games"]) -> Int[Array, "games tokens"]:
            actions = jax.ShapeDtypeStruct((len(keys), game.grammar.length), np.int32)
            return jax.pure_callback(on_host, actions, jax.vmap(game.observe)(states), gumbel_noise(game.grammar, keys))

        return Policy(act, None, name, "observation", 64)


def open_torch(path: Path) -> Hosted:
    import torch

    import policy_torch

    model, spec = policy_torch.load(path)
    return Hosted(spec, lambda observations, *how: model.sample(torch.from_numpy(observations), spec.grammar, *how))


def open_tflite(path: Path) -> Hosted:
    from mousehive_pi.runtime import Model

    model = Model.load(path)

    def sample(observations: np.ndarray, sampling: Sampling, noise: np.ndarray) -> np.ndarray:
        return np.stack([model.sample(seen, sampling, noise[:, game, None]) for game, seen in enumerate(observations)])

    return Hosted(model.spec, sample)
