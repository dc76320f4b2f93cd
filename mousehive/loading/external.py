"""Lets a PyTorch, TFLite or ONNX model play the JAX games.

It gets the same sampling noise as the Flax model would, so the same weights play the same games.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Key, UInt32

from mousehive.table import with_stored_rules
from mousehive_core.errors import UserError
from mousehive_core.model_spec import ModelSpec
from mousehive_core.sampling import Sampling
from policy_jax.batching import in_batches
from policy_jax.checks import typed_keys
from policy_jax.game import Game, State
from policy_jax.nn import transfer
from policy_jax.nn.decoding import gumbel_noise
from policy_jax.nn.precision import Precision
from policy_jax.policy import Policy

TORCH_SUFFIXES, EXPORT_SUFFIXES = (".pt", ".pth", ".safetensors"), (".tflite", ".onnx")
BLOCK = 64  # games are read this many at a time, so that any number of them compiles once


@jax.jit
def _inputs(game: Game, states: State, keys: UInt32[Array, "games 2"]) -> tuple[Array, Array, Array]:
    noise = gumbel_noise(game.grammar, typed_keys(keys)).swapaxes(0, 1)
    return jax.vmap(game.observe)(states), jax.vmap(game.legal_actions)(states), noise


def network_inputs(game: Game, states: State, keys: Key[Array, " games"]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each game's observation, legal actions and noise."""
    return in_batches(partial(_inputs, game), BLOCK, *jax.device_get((states, jax.random.key_data(keys))))


@dataclass(frozen=True, eq=False)
class ExternalModel:
    """Its functions take batches in NumPy. It is pickled as its path.

    Attributes:
        sample: `(observations, legal, noise, sampling, memory) -> actions`. It updates any memory in place.
        logits: `observations ->` the first token's logits.
    """

    path: Path
    spec: ModelSpec
    sample: Callable[[np.ndarray, np.ndarray, np.ndarray, Sampling, np.ndarray | None], np.ndarray]
    logits: Callable[[np.ndarray], Float[np.ndarray, "batch vocabulary"]]

    def __reduce__(self) -> tuple[Callable, tuple[Path]]:
        return open_external, (self.path.resolve(),)

    def _act(
        self, game: Game, sampling: Sampling, _: None, states: State, keys: Key[Array, " games"], memory: Any = None
    ) -> Any:
        memory = None if memory is None else np.array(memory)
        actions = self.sample(*network_inputs(game, states, keys), sampling, memory)
        return actions if memory is None else (actions, memory)

    def _first_memory(self, _: None, games: int) -> Float[np.ndarray, "games width"]:
        return np.zeros((games, self.spec.config.memory), np.float32)

    def policy(self, game: Game, sampling: Sampling, name: str, precision: Precision) -> Policy:
        if precision != "float32":
            raise UserError(f"{name} plays as it was saved, so its precision cannot be {precision}")
        spec = replace(self.spec, source=name)
        changes = tuple(transfer.changed_rules(spec, game).values())
        if not transfer.keeps_its_tables(spec, game):
            transfer.check_same_inputs(spec, with_stored_rules(game, spec.game["rules"]), game)
        act = jax.tree_util.Partial(ExternalModel._act, self, game, sampling)
        levels = transfer.levels_trained_on(spec, game)
        first = jax.tree_util.Partial(ExternalModel._first_memory, self) if spec.config.memory else None
        return Policy(
            act,
            None,
            name,
            "observation",
            on_host=True,
            game=game,
            transfer=changes,
            trained_on=levels,
            initial_memory=first,
        )


def _open_torch(path: Path) -> ExternalModel:
    import torch

    import policy_torch

    model, spec = policy_torch.load(path)

    def sample(
        observations: np.ndarray, legal: np.ndarray, noise: np.ndarray, sampling: Sampling, memory: np.ndarray | None
    ) -> np.ndarray:
        seen, remembered = torch.from_numpy(observations), None if memory is None else torch.from_numpy(memory)
        return model.sample(seen, spec.grammar, sampling, noise.swapaxes(0, 1), legal=legal, memory=remembered)

    def logits(observations: np.ndarray) -> np.ndarray:
        return model.prefill(torch.from_numpy(observations))[0].logits[:, 0].detach().numpy()

    return ExternalModel(path, spec, sample, logits)


def _open_export(path: Path) -> ExternalModel:
    from mousehive_pi.runtime import Model

    model = Model.load(path)

    def sample(
        observations: np.ndarray, legal: np.ndarray, noise: np.ndarray, sampling: Sampling, memory: np.ndarray | None
    ) -> np.ndarray:
        games = zip(observations, legal, noise, [None] * len(noise) if memory is None else memory, strict=True)
        return np.stack(
            [model.sample(seen, sampling, drawn[:, None], legal=mask, memory=own) for seen, mask, drawn, own in games]
        )

    def logits(observations: np.ndarray) -> np.ndarray:
        return np.concatenate([model.prefill(seen)["logits"] for seen in observations])

    return ExternalModel(path, model.spec, sample, logits)


def open_external(path: Path) -> ExternalModel:
    return _open_export(path) if path.suffix.lower() in EXPORT_SUFFIXES else _open_torch(path)
