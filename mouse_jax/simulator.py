"""One game behind the model card's stateful interface."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from mouse_jax.game import MouseGame
from mouse_jax.programs import check_program
from mouse_jax.rules import RULE_SETS, Rules
from mouse_jax.state import MouseState, board_of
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
        state = self.state
        board = board_of(state)
        size = board.size
        planes = (self.observe()[: 4 * size**2] > 0).reshape(4, size, size).astype(int)
        grids = dict(zip(("wall", "sc", "junc", "deadend"), planes, strict=True))
        still_cheese = np.flatnonzero(bitboard.unpack(board.still_cheese, size**2))

        def place(cell: Any) -> list[int]:
            return [-1, -1] if cell == board.gone else list(divmod(int(cell), size))

        return {name: grid.tolist() for name, grid in grids.items()} | {
            "mouse": place(state.mouse),
            "cat": [place(cat.cell) for cat in state.cats],
            "crzbc": [place(moving.cell) for moving in state.moving_cheese],
            "movbc": [place(cell if grids["sc"].flat[cell] else board.gone) for cell in still_cheese],
            **{name: int(getattr(state, name)) for name in ("score", "life", "run", "step")},
            "step_limit": int(self.game.limits(state).steps),
            "win_sign": self.win_sign,
            "lose_sign": self.lose_sign,
        }

    def observe(self) -> np.ndarray:
        return self._packed.observe(self._words)


def get_state_vector(simulator: LightweightGameSimulator) -> "torch.Tensor":
    """The 828 numbers as a torch tensor. `simulator.observe()` gives them without torch."""
    import torch

    return torch.from_numpy(simulator.observe())
