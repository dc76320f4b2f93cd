"""One game behind the model card's stateful interface."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mouse_jax.game import MouseGame
from mouse_jax.maze import CELLS, GONE, SIZE
from mouse_jax.programs import check_program
from mouse_jax.rules import RULE_SETS, Rules
from mouse_jax.state import MouseState
from mousehive_core.errors import UserError
from policy_jax.grid import bitboard
from policy_jax.interop.packing import Packed

if TYPE_CHECKING:
    import torch


class LightweightGameSimulator:
    """`rules` is a checkpoint's `rules`, a `Rules`, or a rule set's name. Wrong ones would shift every loop count."""

    def __init__(self, level: int = 3, *, rules: Rules | dict[str, Any] | str, seed: int | None = None) -> None:
        if level != 3:
            raise UserError(f"only level 3 is built in, not {level}: give another maze in the rules")
        if isinstance(rules, str) and rules not in RULE_SETS:
            raise UserError(f"unknown rule set '{rules}': choose from {', '.join(RULE_SETS)}")
        self.game = MouseGame(
            RULE_SETS[rules] if isinstance(rules, str) else Rules(**rules) if isinstance(rules, dict) else rules
        )
        self._packed, self._generator = Packed.of(self.game), np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        self._words = self._packed.reset(self._generator)

    def execute_program(self, program: Sequence[int]) -> None:
        self._words = self._packed.step(self._words, check_program(program))

    @property
    def state(self) -> MouseState:
        return self._packed.state(self._words)

    @property
    def score(self) -> int:
        return self._packed.field(self._words, "score")

    @property
    def win_sign(self) -> bool:
        return self._packed.field(self._words, "won")

    @property
    def lose_sign(self) -> bool:
        return self._packed.field(self._words, "terminated") and not self.win_sign

    def get_state_dict(self) -> dict[str, Any]:
        """The card's keys. Places are [row, column], and an eaten big cheese is at [-1, -1]."""
        state, maze = self.state, self.game.rules.maze
        cheese = np.asarray(bitboard.unpack(state.small_cheese, CELLS))

        def place(cell: Any) -> list[int]:
            return [-1, -1] if cell == GONE else list(divmod(int(cell), SIZE))

        grids = {"wall": ~maze.floor, "sc": cheese, "junc": maze.junctions, "deadend": maze.dead_ends}
        return {name: grid.reshape(SIZE, SIZE).astype(int).tolist() for name, grid in grids.items()} | {
            "mouse": place(state.mouse),
            "cat": [place(cat.cell) for cat in state.cats],
            "crzbc": [place(moving.cell) for moving in state.moving_cheese],
            "movbc": [place(cell if cheese[cell] else GONE) for cell in maze.cells("C")],
            **{name: int(getattr(state, name)) for name in ("score", "life", "run", "step")},
            "step_limit": self.game.rules.max_steps,
            "win_sign": self.win_sign,
            "lose_sign": self.lose_sign,
        }

    def observe(self) -> np.ndarray:
        return self._packed.observe(self._words)


def get_state_vector(simulator: LightweightGameSimulator) -> "torch.Tensor":
    """The 828 numbers as a torch tensor. `simulator.observe()` gives them without torch."""
    import torch

    return torch.from_numpy(simulator.observe())
