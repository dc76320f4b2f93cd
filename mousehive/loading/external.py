"""Lets a PyTorch, TFLite or ONNX model play the JAX games.

It gets the same sampling noise as the Flax model would, so the same weights play the same games.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Key

from mousehive.table import load_game
from mousehive_core.errors import UserError
from mousehive_core.model_spec import ModelSpec
from mousehive_core.sampling import Sampling
from policy_jax.game import Game, State
from policy_jax.nn import transfer
from policy_jax.nn.decoding import gumbel_noise
from policy_jax.nn.precision import Precision
from policy_jax.policy import Policy


class ExternalModel(NamedTuple):
    """Both functions take a batch of observations in NumPy; `sample` also takes a `Sampling` and noise."""

    spec: ModelSpec
    sample: Callable[[np.ndarray, Sampling, np.ndarray], np.ndarray]
    logits: Callable[[np.ndarray], np.ndarray]

    def first_logits(
        self, _: None, observations: Float[Array, "batch ..."], precision: Precision
    ) -> Float[np.ndarray, "batch vocabulary"]:
        return self.logits(np.array(observations))

    def policy(self, game: Game, sampling: Sampling, name: str, precision: Precision) -> Policy:
        if precision != "float32":
            raise UserError(f"{name} plays as it was saved, so its precision cannot be {precision}")
        spec = replace(self.spec, source=name)
        changes = transfer.changed_rules(spec, game)
        if not transfer.keeps_its_tables(spec, game):
            transfer.check_same_inputs(spec, load_game(spec.game), game)
        inputs = jax.jit(lambda states, keys: (jax.vmap(game.observe)(states), gumbel_noise(game.grammar, keys)))

        def act(_: None, states: State, keys: Key[Array, " games"]) -> Any:
            observations, noise = jax.device_get(inputs(states, keys))
            is_live = ~np.asarray(states.terminated)
            actions = np.zeros((len(keys), game.grammar.length), np.int32)
            actions[is_live] = self.sample(observations[is_live], sampling, noise[:, is_live])
            return actions

        return Policy(act, None, name, "observation", on_host=True, game=game, transfer=tuple(changes.values()))


def open_torch(path: Path) -> ExternalModel:
    import torch

    import policy_torch

    model, spec = policy_torch.load(path)
    return ExternalModel(
        spec,
        lambda observations, *how: model.sample(torch.from_numpy(observations), spec.grammar, *how),
        lambda observations: model.prefill(torch.from_numpy(observations))[0].logits[:, 0].detach().numpy(),
    )


def open_export(path: Path) -> ExternalModel:
    from mousehive_pi.runtime import Model

    model = Model.load(path)

    def sample(observations: np.ndarray, sampling: Sampling, noise: np.ndarray) -> np.ndarray:
        return np.stack([model.sample(seen, sampling, noise[:, game, None]) for game, seen in enumerate(observations)])

    return ExternalModel(
        model.spec, sample, lambda batch: np.concatenate([model.prefill(seen)["logits"] for seen in batch])
    )
