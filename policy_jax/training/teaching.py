"""A teacher that plays on the devices while its student learns. Its states never leave them."""

import math
from collections.abc import Callable
from copy import copy
from functools import lru_cache
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import PyTree

from mousehive_core.errors import UserError
from policy_jax import hosts
from policy_jax.batching import take
from policy_jax.data.datasets import Samples
from policy_jax.data.loader import MAX_VALIDATION_ROWS, is_held_out
from policy_jax.data.recording import make_recorder, network_inputs, samples_of
from policy_jax.evaluation.chunking import in_order
from policy_jax.game import Game, State
from policy_jax.policy import Policy
from policy_jax.randomness import Purpose, root_key
from policy_jax.training.settings import SupervisedSettings

TURNS_PER_ROUND = 2**18  # at most, counting every game at its longest


class _Round(NamedTuple):
    """Games that are shuffled together. In place of observations, their samples hold row numbers of `states`."""

    states: State
    training: Samples
    held_out: Samples


class Teacher:
    """Plays its games in equal rounds. Every round gets as many steps as `epochs` passes over the first one take.

    Args:
        rows: how many training rows the first round has, if an earlier run has counted them.
        progress: called with the number of games in each chunk, as it ends.
    """

    def __init__(
        self,
        game: Game,
        policy: Policy,
        settings: SupervisedSettings,
        mesh: Mesh,
        seed: int,
        rows: int | None = None,
        progress: Callable[[int], object] = lambda _: None,
    ) -> None:
        self.game, self.policy, self.settings = game, policy, settings
        self.progress = progress
        most_games = max(1, TURNS_PER_ROUND // game.max_turns)
        self.rounds = math.ceil(settings.games / most_games)
        self.games_per_round = math.ceil(settings.games / self.rounds)
        self.recorder = make_recorder(game, policy, settings.top_k, mesh, self.games_per_round, settings.games)
        self._start(seed)

        self.rows = rows or len(self._round(0).training.game)
        self.steps_per_round = math.ceil(settings.epochs * self.rows / settings.batch)
        self.steps = self.rounds * self.steps_per_round

    def _start(self, seed: int) -> None:
        self.seed = seed
        self._round = lru_cache(1)(self._play)
        self._order = lru_cache(2)(self._shuffled)
        self._newest = 0

    def with_seed(self, seed: int) -> Self:
        """A teacher that plays other games, with the same compiled programs and the same number of steps."""
        other = copy(self)
        other._start(seed)
        return other

    def _play(self, number: int) -> _Round:
        first = number * self.games_per_round
        root = root_key(self.seed, Purpose.DATA)
        states: list[State] = []
        parts: list[Samples] = []
        chunks = self.recorder.dispatch(root, first + self.games_per_round, first)
        for (outcomes, (chunk, actions)), games in chunks:
            # Each game's place among the states of the whole round, which stay on the devices.
            earlier_places = len(states) * outcomes.won.size
            places = earlier_places + np.arange(outcomes.won.size).reshape(outcomes.won.shape)
            outcomes, actions = hosts.fetch((outcomes, actions))
            outcomes, actions, places = in_order((outcomes, actions, places), games)
            samples, (game, turn), _ = samples_of(self.game, outcomes, actions, first, self.settings.winning_only)
            rows = places[game] * self.game.max_turns + turn
            parts.append(samples._replace(observations=rows.astype(np.int32)))
            states.append(chunk)
            first += games
            self.progress(games)

        samples = Samples.join(parts)
        samples = samples.rows(samples.game < self.settings.games)
        held_out = is_held_out(samples.game, self.settings.validation)
        if held_out.all():
            if number:  # no game was won, so the round before is used again
                return self._play(number - 1)
            cause = ": it won no game" if self.settings.winning_only else ""
            raise UserError(f"the teacher '{self.policy.name}' gives nothing to train on{cause}")
        return _Round(_one_row_a_turn(self.recorder.mesh, states), samples.rows(~held_out), samples.rows(held_out))

    def _shuffled(self, number: int, epoch: int) -> np.ndarray:
        return np.random.default_rng([self.seed, number, epoch]).permutation(len(self._round(number).training.game))

    def load(self, first: int, count: int) -> tuple[Samples, State]:
        self._newest, step = divmod(first, self.steps_per_round)
        played, batch = self._round(self._newest), self.settings.batch
        stop = min(step + count, self.steps_per_round)
        epochs, places = np.divmod(np.arange(step * batch, stop * batch), len(played.training.game))
        rows = [self._order(self._newest, epoch)[places[epochs == epoch]] for epoch in np.unique(epochs).tolist()]
        return played.training.rows(np.concatenate(rows)), played.states

    def held_out(self) -> Samples:
        """Of the round that was last trained on."""
        played = self._round(self._newest)
        samples = played.held_out.rows(slice(MAX_VALIDATION_ROWS))
        rows = np.zeros(MAX_VALIDATION_ROWS, np.int32)  # one size, which compiles once
        rows[: len(samples.game)] = samples.observations
        observations, legal = take(jax.device_get(_inputs_of(self.game, played.states, rows)), slice(len(samples.game)))
        return samples._replace(observations=observations, legal=legal)


@jax.jit
def _inputs_of(game: Game, states: State, rows: np.ndarray) -> tuple[jax.Array, jax.Array]:
    return network_inputs(game, take(states, rows))


@jax.jit(static_argnums=0)
def _one_row_a_turn(mesh: Mesh, chunks: list[State]) -> PyTree:
    """From leaves whose first axes are the device, the game and the turn. Every device gets them all."""
    rows = jax.tree.map(lambda *leaves: jnp.concatenate([x.reshape(-1, *x.shape[3:]) for x in leaves]), *chunks)
    return jax.lax.with_sharding_constraint(rows, NamedSharding(mesh, P()))
