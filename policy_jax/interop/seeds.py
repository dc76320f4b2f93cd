"""The seeds of a vector environment's games."""

import numpy as np
from gymnasium.utils import seeding
from jaxtyping import Int

from policy_jax.interop.packing import draw_seeds

AHEAD = 32  # a call to a generator costs more than a game's step, so each call draws this many


class SeedQueues:
    """For each environment, its generator, and the seeds that a single environment would draw from it in turn."""

    def __init__(self, envs: int) -> None:
        self.generators: dict[int, np.random.Generator] = {}
        self.generator_seeds: dict[int, int] = {}
        self.next = np.zeros((envs, 2), np.int32)
        self._drawn = np.zeros((envs, AHEAD, 2), np.int32)
        self._places = np.zeros(envs, int)

    def seed(self, index: int, seed: int | None) -> None:
        """As in Gymnasium, None keeps a generator that exists."""
        if seed is not None or index not in self.generators:
            self.generators[index], self.generator_seeds[index] = seeding.np_random(seed)
            self._draw(index)
            self.next[index] = self._drawn[index, 0]

    def advance(self, indices: Int[np.ndarray, " some"]) -> None:
        self._places[indices] += 1
        for index in indices[self._places[indices] == AHEAD].tolist():
            self._draw(index)
        self.next[indices] = self._drawn[indices, self._places[indices]]

    def _draw(self, index: int) -> None:
        self._drawn[index], self._places[index] = draw_seeds(self.generators[index], AHEAD), 0
