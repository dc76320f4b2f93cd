"""How the mouse game looks."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Key

from mouse_jax.game import MouseGame, Run
from mouse_jax.maze import SIZE
from mouse_jax.programs import MAX_MOVES, expand, program_to_text
from mouse_jax.state import MouseState, board_of
from mousehive_core.errors import UserError
from policy_jax.batching import take
from policy_jax.grid import bitboard
from policy_jax.render.viewing import ending_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FLOOR, WALL = (0.11, 0.13, 0.18), (0.25, 0.32, 0.52)
# Letter, marker, size and colour, from the bottom of a pile to the top.
LOOKS = {
    "small cheese": (".", "o", 5, "#f6d365"),
    "still cheese": ("$", "^", 17, "#f9c22e"),
    "moving cheese": ("$", ">", 17, "#ff9f1c"),
    "mouse": ("M", "$\\mathbf{M}$", 22, "#9be7ff"),
    "cats": ("C", "$\\mathbf{C}$", 21, "#ff5a5f"),
}


@jax.jit
def _after_each_move(game: MouseGame, state: MouseState, program: Int[Array, "12"], key: Key[Array, ""]) -> Run:
    plan, draws = expand(program, game.rules), game.draw(state, key)
    moves = jnp.minimum(plan.moves, jnp.arange(MAX_MOVES + 1, dtype=jnp.uint8))
    return jax.vmap(lambda moves: game.make_moves(state, plan._replace(moves=moves), draws))(moves)


class MouseView:
    fps = 8.0

    def __init__(self, game: MouseGame) -> None:
        self.game = game

    def action_text(self, action: Int[np.ndarray, "12"]) -> str:
        try:
            return program_to_text(action, self.game.rules)
        except UserError:
            return f"invalid program {action.tolist()}"

    def between(self, state: MouseState, action: Int[np.ndarray, "12"], key: Key[Array, ""]) -> list[MouseState]:
        runs = jax.device_get(_after_each_move(self.game, state, action, key))
        shown = (take(runs, move) for move in range(1, runs.moves[-1] + (runs.catches[-1] > 0)))
        return [run.applied_to(state) for run in shown]

    def status(self, state: MouseState) -> str:
        steps, runs = self.game.limits(state)
        ending = ending_text(self.game, state)
        return (
            f"run {state.run}/{runs}  step {state.step}/{steps}  lives {state.life}  score {state.score}  {ending}"
        ).strip()

    def _pieces(self, state: MouseState) -> dict[str, tuple[Int[np.ndarray, " pieces"], Int[np.ndarray, " pieces"]]]:
        """Their rows and columns."""
        board = board_of(state)
        cells = {
            "small cheese": np.flatnonzero(bitboard.unpack(state.small_cheese, board.size**2)),
            "still cheese": np.flatnonzero(bitboard.unpack(state.still_cheese(board), board.size**2)),
            "moving cheese": np.array([cheese.cell for cheese in state.moving_cheese], int),
            "mouse": np.array([state.mouse], int),
            "cats": np.array([cat.cell for cat in state.cats], int),
        }
        return {name: np.divmod(places[places != board.gone], board.size) for name, places in cells.items()}

    def _floor(self, state: MouseState) -> Bool[np.ndarray, "size size"]:
        """Without the walls that pad the game's mazes to a board."""
        floor = np.asarray(board_of(state).floor_grid)
        size = max(self.game.rules.maze.size, np.argwhere(floor).max() + 1)
        return floor[:size, :size]

    def text(self, state: MouseState) -> str:
        letters = np.where(self._floor(state), " ", "#")
        for name, places in self._pieces(state).items():
            letters[places] = LOOKS[name][0]
        return "\n".join(" ".join(row) for row in letters)

    def draw(self, axes: "Axes", state: MouseState) -> None:
        floor = self._floor(state)
        axes.imshow(np.where(floor[..., None], FLOOR, WALL), interpolation="nearest")
        for name, (rows, columns) in self._pieces(state).items():
            _, marker, size, colour = LOOKS[name]
            axes.plot(columns, rows, linestyle="", marker=marker, markersize=size * SIZE / len(floor), color=colour)
